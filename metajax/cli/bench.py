"""`metajax bench`."""

import dataclasses
import functools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Table

from metajax.cli import plots
from metajax.runs.race import race
from metajax.runs.workload import Workload
from metajax.runs.workloads import WORKLOADS, find_workload, train_forever
from metajax.storage import write_text
from metajax.training.devices import use_all_cores

_logger = logging.getLogger("metajax")


def run(
    names: Sequence[str], shape: Mapping[str, Any], laps: int, out: Path, as_json: bool
) -> None:
    # The timed processes share the GPU. They keep no compiled programs, so compile time is real.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    names = names or (["omniglot-5w1s"] if shape else list(WORKLOADS))
    suffix = " (reshaped)" if shape else ""
    chosen = {name + suffix: find_workload(name, shape) for name in names}
    out.mkdir(parents=True, exist_ok=True)

    rows = {}
    for name, workload in chosen.items():
        _logger.info("Timing %s", name)
        rows[name] = _measure(workload, laps)
    results = {"format": 1, "hardware": hardware(), "jax": jax.__version__, "workloads": rows}
    text = json.dumps(results, indent=2)
    write_text(out / "bench.json", text + "\n")
    rates: dict[str, dict[str, float]] = {
        name: {g: row[g]["tasks_per_second"] for g in chosen[name].variants()}
        for name, row in rows.items()
    }
    plots.throughput(rates, f"Tasks a second on {results['hardware']}", out / "bench.png")
    if as_json:
        print(text)
    else:
        Console().print(_table(chosen, rows))
    _logger.info("Saved bench.json and bench.png in %s", out)


def hardware() -> str:
    """The device that JAX computes on, in words."""
    cores = use_all_cores()
    return f"{cores} CPU cores" if jax.default_backend() == "cpu" else jax.devices()[0].device_kind


def _measure(workload: Workload, laps: int) -> dict[str, Any]:
    variants = workload.variants().items()
    timings = race(
        {name: functools.partial(train_forever, w, "auto") for name, w in variants}, laps
    )
    row: dict[str, Any] = {"shape": dataclasses.asdict(workload)}
    for gradient, timing in timings.items():
        row[gradient] = {
            "tasks_per_second": workload.tasks / timing.seconds,
            "milliseconds_per_update": 1e3 * timing.seconds,
            "compile_seconds": timing.compile_seconds,
            "peak_megabytes": timing.peak_megabytes,
        }
    if "first-order" in timings:
        row["exact_cost"] = timings["exact"].times_slower_than(timings["first-order"])
    if "non-transductive" in timings:
        row["default_cost"] = timings["non-transductive"].times_slower_than(timings["exact"])
    return row


def _table(workloads: Mapping[str, Workload], rows: Mapping[str, Any]) -> Table:
    table = Table("workload", "gradient", box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    table.caption = "Cost: of exact over first-order, and of non-transductive over exact."
    for heading in ("tasks/s", "ms/update", "compile s", "peak MB", "cost"):
        table.add_column(heading, justify="right")
    for name, row in rows.items():
        for gradient in workloads[name].variants():
            rate, milliseconds, compiling, megabytes = row[gradient].values()
            figures = (
                f"{rate:,.1f}",
                f"{milliseconds:,.2f}",
                f"{compiling:.1f}",
                f"{megabytes:,.0f}",
            )
            cost = row.get(
                {"exact": "exact_cost", "non-transductive": "default_cost"}.get(gradient)
            )
            shown = name if gradient == "exact" else ""
            table.add_row(shown, gradient, *figures, f"{cost:.2f}x" if cost else "")
    return table
