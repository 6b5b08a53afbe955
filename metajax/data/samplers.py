"""Samplers: pure functions from a key to an episode.

These are pytrees, so their data is an argument of the compiled step and not a constant in it.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.data.augment import Augmentation
from metajax.data.classes import Classes, OnDisk
from metajax.data.columns import are_pixels
from metajax.data.draws import Families, distinct_integers, static
from metajax.data.streaming import is_streamed, windows
from metajax.episode import Episode, Examples, PyTree, Sampler, count_rows
from metajax.errors import MetajaxError, require_at_least


def as_pytree(sampler: Sampler) -> Sampler:
    """Make any sampler fit to be an argument of a compiled function."""
    is_pytree = not jax.tree_util.treedef_is_leaf(jax.tree.structure(sampler))
    return sampler if is_pytree else jax.tree_util.Partial(sampler)


def sample(sampler: Sampler, key: jax.Array) -> PyTree:
    """`sampler(key)`, compiled."""
    sampler = as_pytree(sampler)
    return _call(next(windows(sampler, [key[None]])) if is_streamed(sampler) else sampler, key)


@jax.jit
def _call(sampler: Sampler, key: jax.Array) -> PyTree:
    return sampler(key)


def episode_of(x: jax.Array, shots: int) -> Episode:
    """Label `x` (ways, examples, ...) by class, with the first `shots` of each as support."""

    def labelled(part: jax.Array) -> Examples:
        y = jnp.repeat(jnp.arange(len(x)), part.shape[1])
        return Examples(lax.collapse(part, 0, 2), y, ways=len(x))

    return Episode(labelled(x[:, :shots]), labelled(x[:, shots:]))


@dataclasses.dataclass(frozen=True)
class Stored:
    """Examples on the device, class after class."""

    x: Any
    starts: jax.Array
    counts: jax.Array
    rescale: bool = static()
    augment: Augmentation | None = static()

    def inputs(self, rows: jax.Array) -> jax.Array:
        """The examples in `rows`, as a model takes them, but not augmented."""
        if isinstance(self.x, OnDisk):
            raise MetajaxError(
                "This sampler's examples are on disk. Pass it to fit or evaluate, or draw an "
                "episode with metajax.data.sample(sampler, key)."
            )
        return self.x[rows].astype(jnp.float32) / 255 if self.rescale else self.x[rows]

    def draw(self, key: jax.Array, label: jax.Array, count: int) -> jax.Array:
        """`count` different examples of one class, augmented."""
        pick_key, augment_key = jax.random.split(key)
        x = self.inputs(self.starts[label] + distinct_integers(pick_key, self.counts[label], count))
        return x if self.augment is None else self.augment(augment_key, x)


def stored(classes: Classes) -> tuple[Any, jax.Array, jax.Array, bool]:
    """The first fields of a `Stored`."""
    x = classes.x if isinstance(classes.x, OnDisk) else jax.device_put(classes.x)
    return x, jax.device_put(classes.starts), jax.device_put(classes.counts), are_pixels(classes.x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassSampler(Stored):
    """Draws classification episodes. `class_sampler` makes one."""

    ways: int = static()
    shots: int = static()
    queries: int = static()
    families: Families | None = None

    def __call__(self, key: jax.Array) -> Episode:
        keys = jax.random.split(key, self.ways + 1)
        if self.families is None:
            labels = distinct_integers(keys[0], len(self.counts), self.ways)
        else:
            labels = self.families.draw(keys[0], self.ways)
        draw = functools.partial(self.draw, count=self.shots + self.queries)
        return episode_of(jax.vmap(draw)(keys[1:], labels), self.shots)


def class_sampler(
    classes: Classes,
    ways: int,
    shots: int,
    queries: int | None = None,
    augment: Augmentation | None = None,
    families: int | None = None,
) -> ClassSampler:
    """Sample `ways` classes, with `shots` support and `queries` query examples of each.

    `queries` defaults to `shots`. Classes get their labels in random order, and no example is
    in an episode twice. Images of bytes come out as floats in [0, 1]. With `families`, the
    classes come in equal numbers from that many families, among those that are large enough.
    """
    queries = shots if queries is None else queries
    require_at_least(1, shots=shots)
    require_enough(classes, ways, shots, queries)
    related = None if families is None else Families.of(classes, ways, families)
    return ClassSampler(*stored(classes), augment, ways, shots, queries, related)


def require_enough(classes: Classes, ways: int, shots: int, queries: int) -> None:
    """Refuse an episode that `classes` cannot always fill."""
    require_at_least(2, ways=ways)
    require_at_least(1, queries=queries)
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BatchSampler(Stored):
    """Draws plain batches. `batch_sampler` makes one."""

    size: int = static()

    def __call__(self, key: jax.Array) -> Examples:
        keys, classes = jax.random.split(key, self.size + 1), len(self.counts)
        y = jax.random.randint(keys[0], (self.size,), 0, classes)
        x = jax.vmap(functools.partial(self.draw, count=1))(keys[1:], y)
        return Examples(x[:, 0], y, ways=classes)


def batch_sampler(classes: Classes, size: int, augment: Augmentation | None = None) -> BatchSampler:
    """Sample `size` examples for ordinary training, each labelled by its place in `classes`.

    Every class is equally likely. Each example is augmented on its own.
    """
    require_at_least(1, size=size)
    return BatchSampler(*stored(classes), augment, size)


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
