"""Times training through `fit` beside its peers, in interleaved laps."""

import dataclasses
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

from benchmarks import arithmetic, interfaces, textbook_jax
from benchmarks.problem import Problem, make_problem, unchecked_problem
from metajax import MetajaxError, Plan
from metajax.cli import plots
from metajax.cli.bench import hardware
from metajax.errors import unknown_name
from metajax.runs.race import Job, Lap, race
from metajax.runs.workload import Workload
from metajax.runs.workloads import MATCHED, Maml, find_workload, train_forever
from metajax.storage import write_text

EAGER = ("autograd", "higher", "torchopt", "torch.func")
PEERS = (*EAGER, "torch.compile", "textbook-jax", "cuda-graphs")
# The others differ from these only in how they differentiate an inner loop.
_WITHOUT_INNER_LOOP = ("autograd", "torch.compile", "cuda-graphs")
_PACKAGES = {"higher": "higher", "torchopt": "torchopt", "textbook-jax": "jax"}
# Shapes to check that speed does not depend on the ones it was tuned on. They run only by name.
UNTUNED: dict[str, Workload] = {
    "odd-33": Maml(33, 3, 48, True, 7, 2, 3, 3, tasks=5),
    "narrow-51": Maml(51, 1, 20, True, 3, 4, 6, 2, tasks=6),
    "strided-45": Maml(45, 3, 40, False, 10, 2, 2, 4, tasks=8),
    "wide-32": Maml(32, 3, 128, True, 4, 3, 3, 2, tasks=4),
    "one-task-64": Maml(64, 3, 32, True, 10, 3, 5, 3, tasks=1),
    "resnet12-32": Maml(32, 3, 32, True, 5, 2, 3, 2, "resnet12", tasks=2),
}


def main(
    workloads: Annotated[list[str] | None, typer.Argument(help="All by default.")] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(PEERS)}, eager for the first four, or none. May be repeated. "
            "By default, the first five on a CPU and all on a GPU."
        ),
    ] = None,
    sweep: Annotated[bool, typer.Option(help="Time other plans too, as on any GPU.")] = False,
    own: Annotated[bool, typer.Option(help="Time a user's own loop and model too.")] = False,
    first_order: Annotated[bool, typer.Option(help="Make every MAML first-order.")] = False,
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
        chosen = {name: UNTUNED.get(name) or find_workload(name) for name in workloads or MATCHED}
        for name in chosen.keys() - UNTUNED.keys() - MATCHED.keys():
            raise MetajaxError(f"{name} has no PyTorch peer. Time it with metajax bench.")
        for name, workload in chosen.items():
            if first_order and isinstance(workload, Maml):
                workload = dataclasses.replace(workload, gradient="first-order")
            ours = _our_jobs(workload, sweep or not is_cpu, own)
            results["workloads"][name] = row = _compare(workload, ours, peers, laps)
            _print(name, row)
            write_text(out / "peers.json", json.dumps(results, indent=2) + "\n")
    except MetajaxError as error:
        raise SystemExit(f"Error: {error}") from None
    rates = {
        name: {who: figures["tasks_per_second"] for who, figures in row["contenders"].items()}
        for name, row in results["workloads"].items()
    }
    title = f"Tasks a second, {'first-order' if first_order else 'exact'}, on {results['hardware']}"
    plots.throughput(rates, title, out / "peers.png")


def _installed(names: list[str]) -> list[str]:
    peers = []
    for name in (each for asked in names for each in (EAGER if asked == "eager" else [asked])):
        if name == "none":
            continue
        if name not in PEERS:
            raise unknown_name("peer", name, ("eager", "none", *PEERS))
        if importlib.util.find_spec(_PACKAGES.get(name, "torch")):
            peers.append(name)
        else:
            print(f"Skipping {name}, which is not installed: pip install '.[benchmarks]'")
    return peers


def torch_job(peer: str, problem: Problem, lap: Lap, width: int | None = None) -> None:
    # Imported here so that PyTorch's threads stay out of the other processes.
    from benchmarks import torch_jobs

    torch_jobs.job(peer, problem, lap, width)


def _our_jobs(workload: Workload, sweep: bool, own: bool) -> dict[str, Job]:
    plans: dict[str, Any] = {"metajax": "auto"}
    if sweep:
        devices = jax.local_device_count()
        share = -(-workload.tasks // devices)
        widths = sorted({1, max(1, share // 2), share})
        plans |= {f"metajax, width {width}": Plan(devices, width) for width in widths}
        plans |= {"metajax, one device": "vmap"} if devices > 1 else {}
    jobs: dict[str, Job] = {
        name: functools.partial(train_forever, workload, plan) for name, plan in plans.items()
    }
    return jobs | (interfaces.jobs(workload) if own else {})


def _compare(
    workload: Workload, ours: dict[str, Job], peers: list[str], laps: int
) -> dict[str, Any]:
    jobs, problem = dict(ours), (make_problem if peers else unchecked_problem)(workload)
    for peer in (p for p in peers if isinstance(workload, Maml) or p in _WITHOUT_INNER_LOOP):
        job = textbook_jax.job if peer == "textbook-jax" else functools.partial(torch_job, peer)
        jobs[peer] = functools.partial(job, problem)
    timings = race(jobs | {"product": arithmetic.multiply_forever}, laps)
    rate = arithmetic.PRODUCT_FLOPS / timings.pop("product").seconds
    contenders = {
        name: {
            "milliseconds_per_update": 1e3 * timing.seconds,
            "tasks_per_second": workload.tasks / timing.seconds,
            "times_slower": timing.times_slower_than(timings["metajax"]),
        }
        for name, timing in timings.items()
    }
    row = {"float32_error": problem.float32_error, "product_gflops": rate / 1e9}
    if isinstance(workload, Maml) and workload.image_size:
        row["share_of_rate"] = arithmetic.direct_flops(workload) / timings["metajax"].seconds / rate
    return row | {"contenders": contenders}


def _print(name: str, row: dict[str, Any]) -> None:
    notes = []
    if row["float32_error"] is not None:
        notes.append(f"Peers agree in float64. Our float32 error: {row['float32_error']:.0e}")
    if "share_of_rate" in row:
        share, rate = row["share_of_rate"], row["product_gflops"]
        notes.append(f"As direct convolutions: {share:.0%} of a product's {rate:.0f} GFLOP/s")
    table = Table(name, "ms/update", "metajax is", box=box.SIMPLE_HEAD)
    for who, figures in row["contenders"].items():
        ratio = "" if who == "metajax" else f"{figures['times_slower']:.2f}x as fast"
        table.add_row(who, f"{figures['milliseconds_per_update']:,.2f}", ratio)
    Console().print(table, *notes, sep="\n")
