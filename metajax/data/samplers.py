"""Samplers: pure functions from a key to an episode.

These are pytrees, so their data is an argument of the compiled step and not a constant in it.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.data.augment import Augmentation
from metajax.data.classes import Classes
from metajax.episode import Episode, Examples, PyTree, Sampler, count_rows
from metajax.errors import MetajaxError, require_at_least


def static(**options: Any) -> Any:
    """A dataclass field that `jit` treats as a constant."""
    return dataclasses.field(metadata={"static": True}, **options)


def as_pytree(sampler: Sampler) -> Sampler:
    """Make any sampler fit to be an argument of a compiled function."""
    is_pytree = not jax.tree_util.treedef_is_leaf(jax.tree.structure(sampler))
    return sampler if is_pytree else jax.tree_util.Partial(sampler)


def distinct_integers(key: jax.Array, below: jax.Array | int, count: int) -> jax.Array:
    """`count` different integers in [0, `below`), with every ordered choice equally likely.

    Its cost does not grow with `below`, where `jax.random.choice` would sort the whole range.
    """
    position = jnp.arange(count)
    ranks = jax.random.randint(key, (count,), 0, below - position)

    def skip_taken(i: jax.Array, ranks: jax.Array) -> jax.Array:
        # Each draw is a rank among the values that the draws before it left.
        taken = count - 1 - i
        return ranks + ((position > taken) & (ranks >= ranks[taken]))

    return lax.fori_loop(1, count, skip_taken, ranks)


def episode_of(x: jax.Array, shots: int) -> Episode:
    """Label `x` (ways, examples, ...) by class, with the first `shots` of each as support."""

    def labelled(part: jax.Array) -> Examples:
        y = jnp.repeat(jnp.arange(len(x)), part.shape[1])
        return Examples(lax.collapse(part, 0, 2), y, ways=len(x))

    return Episode(labelled(x[:, :shots]), labelled(x[:, shots:]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassSampler:
    """Draws classification episodes. `class_sampler` makes one."""

    x: jax.Array
    starts: jax.Array
    counts: jax.Array
    ways: int = static()
    shots: int = static()
    queries: int = static()
    rescale: bool = static()
    augment: Augmentation | None = static()

    def __call__(self, key: jax.Array) -> Episode:
        def draw_class(key: jax.Array, label: jax.Array) -> jax.Array:
            pick_key, augment_key = jax.random.split(key)
            picks = distinct_integers(pick_key, self.counts[label], self.shots + self.queries)
            x = self.x[self.starts[label] + picks]
            x = x.astype(jnp.float32) / 255 if self.rescale else x
            return x if self.augment is None else self.augment(augment_key, x)

        keys = jax.random.split(key, self.ways + 1)
        x = jax.vmap(draw_class)(keys[1:], distinct_integers(keys[0], len(self.counts), self.ways))
        return episode_of(x, self.shots)


def class_sampler(
    classes: Classes,
    ways: int,
    shots: int,
    queries: int | None = None,
    augment: Augmentation | None = None,
) -> ClassSampler:
    """Sample `ways` classes, with `shots` support and `queries` query examples of each.

    `queries` defaults to `shots`. Classes get their labels in random order, and no example is
    in an episode twice. Images of bytes come out as floats in [0, 1].
    """
    queries = shots if queries is None else queries
    require_at_least(2, ways=ways)
    require_at_least(1, shots=shots, queries=queries)
    if ways > len(classes):
        raise MetajaxError(
            f"An episode of {ways} ways needs {ways} classes, but {classes.title} has "
            f"{len(classes)}. Use fewer ways, or data with more classes."
        )
    smallest = int(np.argmin(classes.counts))
    if classes.counts[smallest] < shots + queries:
        raise MetajaxError(
            f"Class {classes.names[smallest]!r} of {classes.title} has {classes.counts[smallest]} "
            f"examples, but {shots} shots and {queries} queries need {shots + queries}. "
            "Use fewer shots or queries, or add examples."
        )
    rescale = classes.x.dtype == np.uint8 and classes.x.ndim > 2
    x, starts, counts = jax.device_put((classes.x, classes.starts, classes.counts))
    return ClassSampler(x, starts, counts, ways, shots, queries, rescale, augment)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FixedEpisodes:
    """A fixed list of episodes, stacked along a first axis. `evaluate` scores each once."""

    episodes: PyTree

    def __len__(self) -> int:
        return count_rows(self.episodes)

    def __getitem__(self, index: jax.Array | int) -> PyTree:
        return jax.tree.map(lambda a: a[index], self.episodes)

    def __call__(self, key: jax.Array) -> PyTree:
        return self[jax.random.randint(key, (), 0, len(self))]
