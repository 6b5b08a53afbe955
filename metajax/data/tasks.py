"""Samplers for tasks that the data itself defines."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from metajax.data.classes import Classes
from metajax.data.draws import distinct_integers, static
from metajax.data.samplers import ClassSampler, Stored, episode_of, stored
from metajax.episode import Episode, Examples
from metajax.errors import MetajaxError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TaskSampler(ClassSampler):
    """Draws all the classes of one task. `task_sampler` makes one."""

    is_ragged: bool = static(default=False)

    def __call__(self, key: jax.Array) -> Episode:
        def part(key: jax.Array, groups: jax.Array, count: int) -> Examples:
            sizes, keys = self.counts[groups], jax.random.split(key, self.ways)
            picks = jax.vmap(lambda k, size: distinct_integers(k, size, count))(keys, sizes)
            is_real = jnp.arange(count) < sizes[:, None]
            x = self.inputs(jnp.where(is_real, self.starts[groups, None] + picks, 0))
            examples = episode_of(x, count).support
            return dataclasses.replace(examples, mask=is_real.ravel() if self.is_ragged else None)

        labels, keys = jnp.arange(self.ways), jax.random.split(key)
        return Episode(
            part(keys[0], labels, self.shots), part(keys[1], self.ways + labels, self.queries)
        )


def task_sampler(groups: Classes, shots: int, queries: int) -> TaskSampler:
    """Sample a task whose `groups` are each class's support examples, then each one's queries.

    A class with too few gives all that it has.
    """
    ways = len(groups) // 2
    have = np.split(groups.counts, 2)
    shots, queries = min(shots, int(have[0].max())), min(queries, int(have[1].max()))
    is_ragged = bool(have[0].min() < shots or have[1].min() < queries)
    return TaskSampler(*stored(groups), None, ways, shots, queries, is_ragged=is_ragged)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegressionSampler(Stored):
    """Draws rows of one task. `regression_sampler` makes one."""

    shots: int = static()
    queries: int = static()

    def __call__(self, key: jax.Array) -> Episode:
        task_key, rows_key = jax.random.split(key)
        task = jax.random.randint(task_key, (), 0, len(self.counts))
        rows = self.draw(rows_key, task, self.shots + self.queries)
        return Episode(*(Examples(a[:, :-1], a[:, -1:]) for a in jnp.split(rows, [self.shots])))


def regression_sampler(tasks: Classes, shots: int, queries: int) -> RegressionSampler:
    """Sample one of `tasks`, each of whose rows is its features followed by its target."""
    if tasks.counts.min() < shots + queries:
        raise MetajaxError(
            f"A task of {tasks.title} has {tasks.counts.min()} rows, but {shots} shots and "
            f"{queries} queries need {shots + queries}. Use fewer, or add rows."
        )
    return RegressionSampler(*stored(tasks), None, shots, queries)
