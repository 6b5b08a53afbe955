"""Scores a learner on many episodes."""

import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from metajax.data.samplers import FixedEpisodes, as_pytree
from metajax.episode import PyTree, Sampler
from metajax.errors import require_at_least
from metajax.learners.interface import Learner
from metajax.learners.objectives import Metrics
from metajax.models.model import Params
from metajax.training.devices import replicate
from metajax.training.plan import (
    PlanChoice,
    across_lanes,
    choose_plan,
    compile_for,
    on_devices,
    task_indices,
)

_EPISODES_A_CALL = 100
_Z_95 = 1.96


@dataclasses.dataclass(frozen=True)
class Report:
    """Scores over episodes.

    Attributes:
        scores: For each metric, its value on every episode, in order.
        protocol: "transductive" or "non-transductive".
    """

    scores: dict[str, np.ndarray]
    protocol: str

    @property
    def metric(self) -> str:
        """The main metric: accuracy, or else mean squared error, or else loss."""
        candidates = ["accuracy", "mse", "loss", *self.scores]
        return next(name for name in candidates if name in self.scores)

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of every metric."""
        return {name: float(values.mean()) for name, values in self.scores.items()}

    @property
    def value(self) -> float:
        """The mean of the main metric."""
        return self.metrics[self.metric]

    @property
    def ci95(self) -> float:
        """Half the width of the 95% interval for `value`; infinite for a single episode."""
        if self.episodes < 2:
            return math.inf
        return float(_Z_95 * self.scores[self.metric].std(ddof=1) / math.sqrt(self.episodes))

    @property
    def episodes(self) -> int:
        return len(self.scores[self.metric])

    def __str__(self) -> str:
        is_accuracy = self.metric == "accuracy"
        value, ci95 = (f"{v:.2%}" if is_accuracy else f"{v:.4g}" for v in (self.value, self.ci95))
        return f"{self.metric} {value} ± {ci95} ({self.episodes} episodes, {self.protocol})"


def evaluate(
    learner: Learner,
    params: Params,
    sampler: Sampler,
    episodes: int = 2000,
    key: jax.Array | None = None,
    *,
    plan: PlanChoice = "auto",
) -> Report:
    """Score `learner` on episodes that depend on `key` alone, whatever the plan or devices.

    `FixedEpisodes` are scored in order, each at most once.
    """
    return evaluator(learner, params, sampler, episodes, key, plan)(params)


def evaluator(
    learner: Learner,
    params: Params,
    sampler: Sampler,
    episodes: int,
    key: jax.Array | None,
    plan: PlanChoice,
) -> Callable[[Params], Report]:
    """`evaluate` as a function of the parameters, compiled once for ones like `params`."""
    require_at_least(1, episodes=episodes)
    key = jax.random.key(0) if key is None else key
    if isinstance(sampler, FixedEpisodes):
        episodes = min(episodes, len(sampler))
    sampler = as_pytree(sampler)

    @jax.jit
    def score(params: Params, sampler: PyTree, key: jax.Array, index: jax.Array) -> Metrics:
        episode_key, score_key = jax.random.split(jax.random.fold_in(key, index))
        episode = sampler[index] if isinstance(sampler, FixedEpisodes) else sampler(episode_key)
        return learner.score(params, episode, score_key)

    calls = math.ceil(episodes / (_EPISODES_A_CALL * jax.local_device_count()))
    batch = math.ceil(episodes / calls)
    chosen = choose_plan(plan, batch, score, params, sampler, key, np.int32(0))

    def score_batch(params: Params, sampler: PyTree, key: jax.Array, first: jax.Array) -> Metrics:
        def one_round(indices: jax.Array) -> Metrics:
            return across_lanes(lambda i: score(params, sampler, key, first + i), indices, batch)

        scores = lax.map(one_round, task_indices(chosen, batch))
        return {name: lax.collapse(values, 0, 2) for name, values in scores.items()}

    compiled = compile_for(on_devices(score_batch, chosen, stack=True), chosen)
    fixed = replicate((sampler, key), chosen.devices)

    def run(params: Params) -> Report:
        params = replicate(params, chosen.devices)
        starts = range(0, episodes, batch)
        parts = [jax.device_get(compiled(params, *fixed, np.int32(first))) for first in starts]
        scores = {
            name: np.concatenate([part[name][:batch] for part in parts], dtype=float)[:episodes]
            for name in parts[0]
        }
        return Report(scores, learner.protocol)

    return run
