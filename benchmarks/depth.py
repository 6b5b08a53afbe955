"""Time, memory and compile time against the number of inner steps: python -m benchmarks.depth."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

from benchmarks.compare import torch_job
from benchmarks.problem import unchecked_problem
from metajax.cli import plots
from metajax.cli.bench import hardware
from metajax.runs.race import race
from metajax.runs.workloads import find_workload, train_forever
from metajax.storage import write_text

_PANELS = {
    "seconds": "seconds an update",
    "peak_megabytes": "peak MB",
    "compile_seconds": "seconds to compile",
}


def main(
    workload: Annotated[str, typer.Argument(help="A MAML workload.")] = "mini-5w1s",
    steps: Annotated[list[int] | None, typer.Option(help="5, 20 and 100 by default.")] = None,
    peer_steps: Annotated[int, typer.Option(help="The most steps that torch.func takes.")] = 20,
    laps: Annotated[int, typer.Option(min=1, help="Timed turns for each contender.")] = 3,
    out: Annotated[Path, typer.Option(help="Where depth.json and depth.png go.")] = Path("runs"),
) -> None:
    """Run one workload at several depths, beside torch.func with all its tasks under vmap."""
    # Naming the hardware sets up the cores, which must come before any array is made.
    device, rows = hardware(), []
    for count in steps or (5, 20, 100):
        exact = find_workload(workload, {"inner_steps": count})
        first_order = dataclasses.replace(exact, gradient="first-order")
        jobs = {
            "exact": functools.partial(train_forever, exact, "auto"),
            "first-order": functools.partial(train_forever, first_order, "auto"),
        }
        if count <= peer_steps:
            problem = unchecked_problem(exact)
            jobs["torch.func, vmap"] = functools.partial(
                torch_job, "torch.func", problem, width=exact.tasks
            )
        for name, timing in race(jobs, laps).items():
            rows.append({"who": name, "steps": count} | {k: getattr(timing, k) for k in _PANELS})
            print(rows[-1], flush=True)
    write_text(out / "depth.json", json.dumps({"hardware": device, "rows": rows}, indent=2))
    _plot(rows, f"{workload} on {device}", out / "depth.png")


def _plot(rows: list[dict], title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for who in dict.fromkeys(row["who"] for row in rows):
            own = [row for row in rows if row["who"] == who]
            axes.plot([row["steps"] for row in own], [row[key] for row in own], "o-", label=who)
        axes.set(xlabel="inner steps", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[1].legend()
    figure.suptitle(title)
    plots.save(figure, path)


if __name__ == "__main__":
    typer.run(main)
