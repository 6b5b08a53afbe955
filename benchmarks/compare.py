"""Times training through `fit` beside its peers, in interleaved laps."""

import functools
import importlib.util
import json
import os
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import textbook_jax
from benchmarks.problem import Problem, make_problem
from metajax import MetajaxError, Plan
from metajax.cli import plots
from metajax.cli.bench import hardware
from metajax.errors import unknown_name
from metajax.runs.race import Job, Lap, race
from metajax.runs.workloads import WORKLOADS, Maml, Workload, find_workload, train_forever
from metajax.storage import write_text

EAGER = ("autograd", "higher", "torchopt", "torch.func")
PEERS = (*EAGER, "torch.compile", "textbook-jax", "cuda-graphs")
# The others differ from these only in how they differentiate an inner loop.
_WITHOUT_INNER_LOOP = ("autograd", "torch.compile", "cuda-graphs")
_PACKAGES = {"higher": "higher", "torchopt": "torchopt", "textbook-jax": "jax"}


def main(
    workloads: Annotated[list[str] | None, typer.Argument(help="All by default.")] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(PEERS)}, or eager for the first four. May be repeated. "
            "By default, the first five on a CPU and all on a GPU."
        ),
    ] = None,
    sweep: Annotated[bool, typer.Option(help="Time other plans too, as on any GPU.")] = False,
    laps: Annotated[int, typer.Option(min=1, help="Timed turns for each contender.")] = 5,
    out: Annotated[Path, typer.Option(help="Where peers.json and peers.png go.")] = Path("runs"),
) -> None:
    """Check that each peer's meta-gradient equals ours, then time them side by side."""
    # All the contenders share the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    results: dict[str, Any] = {"hardware": hardware(), "jax": jax.__version__, "workloads": {}}
    is_cpu = jax.default_backend() == "cpu"
    try:
        peers = _installed(peer or list(PEERS[:5] if is_cpu else PEERS))
        for name, workload in {n: find_workload(n) for n in workloads or WORKLOADS}.items():
            results["workloads"][name] = row = _compare(workload, peers, sweep or not is_cpu, laps)
            _print(name, row)
            write_text(out / "peers.json", json.dumps(results, indent=2) + "\n")
    except MetajaxError as error:
        raise SystemExit(f"Error: {error}") from None
    rates = {
        name: {who: figures["tasks_per_second"] for who, figures in row["contenders"].items()}
        for name, row in results["workloads"].items()
    }
    title = f"Tasks a second, with exact gradients, on {results['hardware']}"
    plots.throughput(rates, title, out / "peers.png")


def _installed(names: list[str]) -> list[str]:
    peers = []
    for name in (each for asked in names for each in (EAGER if asked == "eager" else [asked])):
        if name not in PEERS:
            raise unknown_name("peer", name, ("eager", *PEERS))
        if importlib.util.find_spec(_PACKAGES.get(name, "torch")):
            peers.append(name)
        else:
            print(f"Skipping {name}, which is not installed: pip install '.[benchmarks]'")
    return peers


def _torch_job(peer: str, problem: Problem, lap: Lap) -> None:
    # Imported here so that PyTorch's threads stay out of the other processes.
    from benchmarks import torch_jobs

    torch_jobs.job(peer, problem, lap)


def _compare(workload: Workload, peers: list[str], sweep: bool, laps: int) -> dict[str, Any]:
    problem = make_problem(workload)
    plans: dict[str, Any] = {"metajax": "auto"}
    if sweep:
        widths = sorted({1, max(1, workload.tasks // 4), workload.tasks})
        devices = jax.local_device_count()
        plans |= {f"metajax, width {width}": Plan(devices, width) for width in widths}
    jobs: dict[str, Job] = {
        name: functools.partial(train_forever, workload, "exact", plan)
        for name, plan in plans.items()
    }
    for peer in (p for p in peers if isinstance(workload, Maml) or p in _WITHOUT_INNER_LOOP):
        job = textbook_jax.job if peer == "textbook-jax" else functools.partial(_torch_job, peer)
        jobs[peer] = functools.partial(job, problem)
    timings = race(jobs, laps)
    contenders = {
        name: {
            "milliseconds_per_update": 1e3 * timing.seconds,
            "tasks_per_second": workload.tasks / timing.seconds,
            "times_slower": timing.times_slower_than(timings["metajax"]),
        }
        for name, timing in timings.items()
    }
    return {"float32_error": problem.float32_error, "contenders": contenders}


def _print(name: str, row: dict[str, Any]) -> None:
    caption = f"Peers agree in float64. Our float32 error: {row['float32_error']:.0e}"
    table = Table(name, "ms/update", "metajax is", box=box.SIMPLE_HEAD)
    for who, figures in row["contenders"].items():
        ratio = "" if who == "metajax" else f"{figures['times_slower']:.2f}x as fast"
        table.add_row(who, f"{figures['milliseconds_per_update']:,.2f}", ratio)
    Console().print(table, caption)
