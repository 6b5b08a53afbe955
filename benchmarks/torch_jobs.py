"""Checks a PyTorch peer, finds its fastest settings, and trains with them."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import torch_arc, torch_learned, torch_maml, torch_memory, torch_metric, torch_rl
from benchmarks.problem import CHECKED_TASKS, Problem, require_close, run_laps
from benchmarks.torch_maml import MetaGradient, Tensors
from metajax.runs.paper_workloads import Arc, Lstm, MetaNet, Navigation
from metajax.runs.race import Lap
from metajax.runs.workloads import OUTER_RATE, Maml, Memory, Metric

_LOOPS = {
    "autograd": torch_maml.autograd_loop,
    "higher": torch_maml.higher_loop,
    "torchopt": torch_maml.torchopt_loop,
}
_GRADIENTS = {
    Arc: torch_arc.gradient,
    Lstm: torch_learned.lstm_gradient,
    Memory: torch_memory.gradient,
    MetaNet: torch_learned.meta_net_gradient,
    Metric: torch_metric.gradient,
    Navigation: torch_rl.gradient,
}
_IS_GPU = torch.cuda.is_available()
_DEVICE = "cuda" if _IS_GPU else "cpu"


class _Settings(NamedTuple):
    channels_last: bool
    width: int


def job(peer: str, problem: Problem, lap: Lap, width: int | None = None) -> None:
    """Train with `peer` on one batch that is already on the device, so it pays for no sampling.

    Given a `width`, it tries no other settings and checks nothing, so its peak memory is its own.
    """
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if _IS_GPU else "highest")
    settings = _Settings(False, width) if width else _fastest_settings(peer, problem)
    if not width:
        checked = settings._replace(width=min(settings.width, CHECKED_TASKS))
        _, gradient = _build(peer, problem, checked, torch.float64, CHECKED_TASKS)
        problem.require_agreement(peer, _in_jax_layout(gradient()))

    tasks = problem.workload.tasks
    weights, gradient = _build(peer, problem, settings, torch.float32, tasks)
    if peer == "torch.compile":
        eager = _in_jax_layout(gradient())
        weights, gradient = _build(peer, problem, settings, torch.float32, tasks, compiled=True)
        # Rounding switches maxima, so allow for how far float32 alone moves this gradient.
        tolerance = 0.1 + 2 * (problem.float32_error or 0)
        what = "The compiled float32 meta-gradient"
        require_close(what, _in_jax_layout(gradient()), eager, tolerance)
    adam = torch.optim.Adam(weights, OUTER_RATE, fused=True, capturable=peer == "cuda-graphs")

    def update() -> None:
        for weight, grad in zip(weights, gradient(), strict=True):
            # Fused Adam needs each gradient laid out like its weight.
            is_alike = grad.stride() == weight.stride()
            weight.grad = grad if is_alike else torch.empty_like(weight).copy_(grad)
        adam.step()

    logging.getLogger("metajax").warning("  %s runs fastest with %s", peer, settings._asdict())
    run_laps(_captured(update) if peer == "cuda-graphs" else update, _wait, lap)


def _fastest_settings(peer: str, problem: Problem) -> _Settings:
    tasks = problem.workload.tasks
    if isinstance(problem.workload, (Memory, Arc, Navigation)):
        return _Settings(False, tasks)
    layouts = [False, True] if any(a.ndim == 4 for a in problem.weights) else [False]
    narrower = max(width for width in range(1, max(1, tasks // 4) + 1) if tasks % width == 0)
    candidates = [_Settings(layout, 1) for layout in layouts]
    if peer not in _LOOPS and isinstance(problem.workload, Maml):
        # vmap has no rule for batch norm on channels-last images.
        candidates += [_Settings(False, width) for width in {narrower, tasks} - {1}]

    def seconds_a_task(settings: _Settings) -> float:
        _, gradient = _build(peer, problem, settings, torch.float32, settings.width)
        times: list[float] = []
        while len(times) < 2 or sum(times[1:]) < 0.5:
            started = time.perf_counter()
            gradient()
            _wait()
            times.append(time.perf_counter() - started)
        return min(times) / settings.width

    return min(candidates, key=seconds_a_task)


def _build(
    peer: str,
    problem: Problem,
    settings: _Settings,
    dtype: torch.dtype,
    tasks: int,
    compiled: bool = False,
) -> tuple[Tensors, Callable[[], Tensors]]:
    """The peer's weights, and a function for their meta-gradient on the first `tasks` tasks."""

    def tensor(array: np.ndarray, order: Sequence[int]) -> torch.Tensor:
        kind = dtype if array.dtype.kind == "f" else torch.int64
        return torch.tensor(array, dtype=kind, device=_DEVICE).permute(tuple(order))

    def weight(array: np.ndarray) -> torch.Tensor:
        layout = torch.contiguous_format
        if array.ndim == 4 and settings.channels_last:
            layout = torch.channels_last
        order = {0: (), 1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}[array.ndim]
        return torch.nn.Parameter(tensor(array, order).clone(memory_format=layout))

    def data(array: np.ndarray) -> torch.Tensor:
        moved = tensor(array[:tasks], (0, 1, 4, 2, 3) if array.ndim == 5 else range(array.ndim))
        return (
            moved if settings.channels_last else moved.clone(memory_format=torch.contiguous_format)
        )

    weights, batch = [weight(a) for a in problem.weights], [data(a) for a in problem.batch]
    workload = problem.workload
    if isinstance(workload, Maml):
        mapped = functools.partial(torch_maml.torch_func, width=settings.width, compiled=compiled)
        gradient: MetaGradient = _LOOPS.get(peer, mapped)(workload, weights)
    else:
        make = next(make for kind, make in _GRADIENTS.items() if isinstance(workload, kind))
        gradient = make(workload, weights, compiled)
    return weights, lambda: gradient(batch)


def _in_jax_layout(tensors: Tensors) -> list[np.ndarray]:
    orders = {0: (), 1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}
    return [t.detach().permute(orders[t.ndim]).cpu().numpy() for t in tensors]


def _captured(update: Callable[[], None]) -> Callable[[], None]:
    """Record `update` as a CUDA graph, after the warm-up on a side stream that capture needs."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            update()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        update()
    return graph.replay


def _wait() -> None:
    if _IS_GPU:
        torch.cuda.synchronize()
