"""Episodes: the examples of one task, to adapt on and to be scored on."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from metajax.errors import MetajaxError

PyTree: TypeAlias = Any
Sampler: TypeAlias = Callable[[jax.Array], PyTree]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Examples:
    """Inputs and their targets, one example along the first axis of every array.

    Attributes:
        x: The inputs, any pytree.
        y: Class labels from 0, or regression targets.
        mask: True for real examples and false for padding. None means that all are real.
        ways: The number of classes. It is static under `jit`.
    """

    x: PyTree
    y: PyTree
    mask: jax.Array | None = None
    ways: int | None = dataclasses.field(default=None, metadata={"static": True})

    def with_safe_padding(self) -> "Examples":
        """Copy a real example over each padded one, which may hold anything, even NaN."""
        if self.mask is None:
            return self
        mask = jnp.asarray(self.mask, bool)
        source = jnp.where(mask, jnp.arange(len(mask)), jnp.argmax(mask))
        x, y = jax.tree.map(lambda a: jnp.asarray(a)[source], (self.x, self.y))
        return Examples(x, y, mask, self.ways)

    def require_ways(self, learner: str) -> int:
        """The number of classes, for a learner that cannot work without it."""
        if self.ways is None:
            raise MetajaxError(
                f"{learner} needs the number of classes. Pass it as Examples(x, y, ways=...)."
            )
        return self.ways


class Episode(NamedTuple):
    """One task. A learner adapts on `support` and is scored on `query`."""

    support: Examples
    query: Examples


def count_rows(x: PyTree) -> int:
    """The length of the first axis, which all the arrays of `x` share."""
    return len(jax.tree.leaves(x)[0])


def join_rows(first: PyTree, second: PyTree) -> PyTree:
    """The rows of `first` followed by those of `second`."""
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), first, second)


def real_rows(examples: Examples) -> jax.Array:
    """The mask of `examples`, made explicit."""
    return jnp.ones(count_rows(examples.x), bool) if examples.mask is None else examples.mask
