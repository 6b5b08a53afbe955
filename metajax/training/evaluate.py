"""Scores a learner on many episodes."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from scipy.special import stdtrit

from metajax.data.samplers import FixedEpisodes, as_pytree
from metajax.data.streaming import episodes_a_window, is_streamed
from metajax.episode import PyTree, Sampler
from metajax.errors import MetajaxError, require_at_least
from metajax.learners.interface import Learner
from metajax.learners.objectives import Metrics
from metajax.models.model import Params
from metajax.training.devices import replicate
from metajax.training.embedded import Embedder, pays_to_embed
from metajax.training.feed import Feed, task_keys
from metajax.training.plan import (
    PlanChoice,
    across_lanes,
    choose_plan,
    compile_for,
    on_devices,
    task_indices,
)

_EPISODES_A_CALL = 100


@dataclasses.dataclass(frozen=True)
class Report:
    """Scores over episodes.

    Attributes:
        scores: For each metric, its value on every episode, in order.
        protocol: "transductive" or "non-transductive".
        preferred: The main metric, if the learner names one.
        tasks: The report of each named task, where the episodes are those of several.
    """

    scores: dict[str, np.ndarray]
    protocol: str
    preferred: str | None = None
    tasks: dict[str, "Report"] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_tasks(cls, tasks: dict[str, "Report"]) -> "Report":
        """One report of all the episodes of `tasks`."""
        first = next(iter(tasks.values()))
        scores = {n: np.concatenate([t.scores[n] for t in tasks.values()]) for n in first.scores}
        return dataclasses.replace(first, scores=scores, tasks=tasks)

    @property
    def metric(self) -> str:
        """The main metric: the learner's own, or else accuracy, mean squared error or loss."""
        candidates = [self.preferred or "", "accuracy", "mse", "loss", *self.scores]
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
        return interval(self.scores[self.metric])

    @property
    def episodes(self) -> int:
        return len(self.scores[self.metric])

    def by_sight(self) -> dict[int, np.ndarray]:
        """The scores named "sight_1", "sight_2" and so on, in order."""
        names = itertools.takewhile(
            self.scores.__contains__, map("sight_{}".format, itertools.count(1))
        )
        return {sight: self.scores[name] for sight, name in enumerate(names, start=1)}

    def minus(self, other: "Report") -> "Report":
        """The difference on each episode, for two reports of the same ones.

        Pairing removes how hard each episode is, which narrows the interval.
        """
        if (self.episodes, self.metric) != (other.episodes, other.metric):
            raise MetajaxError(
                f"Cannot pair {self.metric} on {self.episodes} episodes with {other.metric} on "
                f"{other.episodes}. Score both on the same episodes."
            )
        shared = (name for name in self.scores if name in other.scores)
        scores = {name: self.scores[name] - other.scores[name] for name in shared}
        return dataclasses.replace(self, scores=scores, tasks={})

    def figure(self, sign: str = "") -> str:
        """`value` ± `ci95`, in percent if it is an accuracy. `sign` may be "+"."""
        style = ".2%" if is_accuracy(self.metric) else ".4g"
        return f"{self.value:{sign}{style}} ± {self.ci95:{style}}"

    def __str__(self) -> str:
        return f"{self.metric} {self.figure()} ({self.episodes} episodes, {self.protocol})"


def interval(values: np.ndarray) -> float:
    """Half the width of Student's 95% interval for the mean; infinite for a single value."""
    if len(values) < 2:
        return math.inf
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def is_accuracy(metric: str) -> bool:
    return metric == "accuracy" or metric.startswith("sight_")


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

    `FixedEpisodes` are scored in order, each at most once. A learner with a frozen encoder
    embeds each of a class sampler's inputs once, however many episodes use it.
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
    sampler, score_episode = as_pytree(sampler), learner.score
    embedded = None
    if learner.frozen and pays_to_embed(learner.frozen, sampler, episodes):
        embedded, score_episode = Embedder(learner.frozen, sampler), learner.frozen.score

    @jax.jit
    def score(params: Params, sampler: PyTree, key: jax.Array, index: jax.Array) -> Metrics:
        episode_key, score_key = task_keys(key, index)
        episode = sampler[index] if isinstance(sampler, FixedEpisodes) else sampler(episode_key)
        return score_episode(params, episode, score_key)

    most = _EPISODES_A_CALL * jax.local_device_count()
    most = min(most, episodes_a_window(sampler)) if is_streamed(sampler) else most
    calls = math.ceil(episodes / most)
    batch = math.ceil(episodes / calls)

    def feed_of(sampler: Sampler) -> Feed:
        return Feed(sampler, batch, lambda call, i: task_keys(key, call * batch + i)[0], 1)

    feed = feed_of(sampler)
    like = embedded.like(params) if embedded else feed.like
    chosen = choose_plan(plan, batch, score, params, like, key, np.int32(0))

    def score_batch(params: Params, sampler: PyTree, key: jax.Array, first: jax.Array) -> Metrics:
        def one_round(indices: jax.Array) -> Metrics:
            return across_lanes(lambda i: score(params, sampler, key, first + i), indices, batch)

        scores = lax.map(one_round, task_indices(chosen, batch))
        return {name: lax.collapse(values, 0, 2) for name, values in scores.items()}

    compiled = compile_for(on_devices(score_batch, chosen, stack=True), chosen)

    def run(params: Params) -> Report:
        source = feed_of(embedded(params)) if embedded else feed
        params, shared_key = replicate((params, key), chosen.devices)
        drawn = ((source.at(call, chosen.devices)[0], call * batch) for call in range(calls))
        parts = [jax.device_get(compiled(params, s, shared_key, np.int32(at))) for s, at in drawn]
        scores = {
            name: np.concatenate([part[name][:batch] for part in parts], dtype=float)[:episodes]
            for name in parts[0]
        }
        return Report(scores, learner.protocol, learner.metric)

    return run
