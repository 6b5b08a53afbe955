"""The weights and episodes that every peer gets, and the meta-gradient it must reproduce."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import metajax
from metajax.data import NAVIGATION
from metajax.models.model import Extended
from metajax.runs.paper_workloads import Navigation
from metajax.runs.race import Lap
from metajax.runs.workload import Workload

CHECKED_TASKS = 2
_SECONDS_A_LAP = 1.0


@dataclasses.dataclass(frozen=True)
class Problem:
    """A workload made concrete.

    Attributes:
        weights: In JAX's layouts: kernel, scale and offset for each convolutional block, and
            kernel and bias for each dense layer. What a learner adds follows, in its own order.
        batch: The arrays of the episodes, by task: inputs and targets, support before query.
        gradient: metajax's float64 meta-gradient on the first `CHECKED_TASKS` tasks.
        float32_error: How far metajax's float32 meta-gradient is from that.
    """

    workload: Workload
    weights: list[np.ndarray]
    batch: list[np.ndarray]
    gradient: list[np.ndarray] = dataclasses.field(default_factory=list)
    float32_error: float | None = None

    def require_agreement(self, peer: str, gradient: Sequence[np.ndarray]) -> None:
        require_close(f"{peer}'s float64 meta-gradient", gradient, self.gradient, 1e-8)


def unchecked_problem(workload: Workload) -> Problem:
    """The weights and episodes alone, for a peer whose agreement is checked elsewhere."""
    params, episodes = _drawn(workload)
    batch = jax.device_get(jax.tree.leaves(episodes))
    noises = _action_noises(workload) if isinstance(workload, Navigation) else []
    return Problem(workload, _listed(params.weights), batch + noises)


def _action_noises(workload: Navigation) -> list[np.ndarray]:
    """For each batch of trajectories, the float64 draws that `maml_rl` makes for each task."""

    def draw(key: jax.Array, step: int) -> jax.Array:
        noise_key = jax.random.split(jax.random.fold_in(key, step), 3)[1]
        return jax.random.normal(noise_key, (NAVIGATION.horizon, 20, NAVIGATION.actions))

    keys = jax.random.split(jax.random.key(0), workload.tasks)
    with jax.enable_x64():
        steps = range(workload.inner_steps + 1)
        return [np.asarray(jax.vmap(draw, (0, None))(keys, step)) for step in steps]


def make_problem(workload: Workload) -> Problem:
    gradient, key = metajax.meta_gradient(workload.learner()), jax.random.key(0)
    params, episodes = _drawn(workload)
    checked = jax.device_get((params, jax.tree.map(lambda a: a[:CHECKED_TASKS], episodes)))
    single = _listed(gradient(*checked, key)[0])
    with jax.enable_x64():
        double = _listed(gradient(*jax.tree.map(widened, checked), key)[0])
    # Float32 draws other actions, so there its gradient cannot be compared.
    error = None if isinstance(workload, Navigation) else relative_error(single, double)
    return dataclasses.replace(unchecked_problem(workload), gradient=double, float32_error=error)


def _drawn(workload: Workload) -> tuple[metajax.Params, Any]:
    keys = jax.random.split(jax.random.key(0), workload.tasks)
    return workload.learner().init(jax.random.key(0)), jax.vmap(workload.sampler())(keys)


def widened(a: np.ndarray) -> np.ndarray:
    return a.astype({"f": np.float64, "b": bool}.get(a.dtype.kind, np.int64))


def relative_error(ours: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> float:
    a, b = (np.concatenate([np.ravel(leaf) for leaf in leaves]) for leaves in (ours, reference))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def require_close(
    what: str, ours: Sequence[np.ndarray], reference: Sequence[np.ndarray], tolerance: float
) -> None:
    error = relative_error(ours, reference)
    if not error <= tolerance:
        raise metajax.MetajaxError(
            f"{what} is off by {error:.1e}, so it is not doing the same work."
        )


def run_laps(update: Callable[[], object], wait: Callable[[], object], lap: Lap) -> None:
    """Call `update` forever, with a lap after the first call and then about every second."""
    count = 1
    while True:
        started = time.perf_counter()
        for _ in range(count):
            update()
        wait()
        seconds = (time.perf_counter() - started) / count
        lap(count)
        count = max(1, round(_SECONDS_A_LAP / seconds))


def _listed(weights: Any) -> list[np.ndarray]:
    if isinstance(weights, Extended):
        return _listed(weights.model) + [np.asarray(a) for a in jax.tree.leaves(weights.added)]
    if not isinstance(weights, dict):
        return [np.asarray(a) for a in jax.tree.leaves(weights)]
    arrays, blocks = [], list(weights.get("blocks", {}).values())
    for stage in weights.get("stages", {}).values():
        blocks += [*stage["blocks"].values(), stage["shortcut"]]
    for block in blocks:
        arrays += [block["kernel"], block["norm"]["scale"], block["norm"]["bias"]]
    for layer in [*weights.get("layers", {}).values(), weights.get("head")]:
        arrays += [layer["kernel"], layer["bias"]] if layer else []
    return [np.asarray(a) for a in arrays]
