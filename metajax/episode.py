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

    def padded(self, rows: int) -> "Examples":
        """With masked rows added to make `rows`, so that sets of any size share one program."""
        extra = rows - count_rows(self.x)
        if extra < 0:
            raise MetajaxError(f"{rows - extra} examples do not fit in {rows} rows. Pad to more.")

        def pad(a: jax.Array) -> jax.Array:
            return jnp.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1))

        x, y, mask = jax.tree.map(pad, (self.x, self.y, real_rows(self)))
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stream:
    """An episode whose inputs come one at a time, each to be answered before the next.

    Attributes:
        x: The inputs, a step along the first axis.
        y: The target of each step.
        scored: True for the steps whose answers count. None means all.
        ways: The number of classes, if the targets are labels.
        parts: How many separate streams of equal length these steps are, laid end to end. They
            share no class and no memory, but an encoder normalises them as one batch.
    """

    x: PyTree
    y: jax.Array
    scored: jax.Array | None = None
    ways: int | None = dataclasses.field(default=None, metadata={"static": True})
    parts: int = dataclasses.field(default=1, metadata={"static": True})

    def scored_steps(self) -> jax.Array:
        """`scored`, made explicit."""
        return (
            jnp.ones(len(self.y), bool) if self.scored is None else jnp.asarray(self.scored, bool)
        )

    def by_part(self, steps: jax.Array) -> jax.Array:
        """An array with a row for each step, as (parts, steps of a part, ...)."""
        return steps.reshape(self.parts, -1, *steps.shape[1:])


class Pairs(NamedTuple):
    """An episode of pairs: `same` says whether a row of `first` has the class of `second`'s."""

    first: PyTree
    second: PyTree
    same: jax.Array


class Captioned(NamedTuple):
    """An episode of inputs and captions. `fits[i, j]` is whether caption `j` is true of `x[i]`."""

    x: PyTree
    captions: PyTree
    fits: jax.Array


def count_rows(x: PyTree) -> int:
    """The length of the first axis, which all the arrays of `x` share."""
    return len(jax.tree.leaves(x)[0])


def join_rows(first: PyTree, second: PyTree) -> PyTree:
    """The rows of `first` followed by those of `second`."""
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), first, second)


def real_rows(examples: Examples) -> jax.Array:
    """The mask of `examples`, made explicit."""
    return jnp.ones(count_rows(examples.x), bool) if examples.mask is None else examples.mask


def pooled(episode: Episode) -> Examples:
    """The support examples followed by the queries."""
    support, query = episode
    is_padded = support.mask is not None or query.mask is not None
    mask = join_rows(real_rows(support), real_rows(query)) if is_padded else None
    return Examples(
        join_rows(support.x, query.x), join_rows(support.y, query.y), mask, support.ways
    )


def map_inputs(f: Callable[[PyTree, jax.Array | None], jax.Array], episode: Any) -> Any:
    """Replace all of an episode's inputs by the rows that one call of `f(x, mask)` gives."""
    match episode:
        case Episode():
            support, query = (examples.with_safe_padding() for examples in episode)
            both = pooled(Episode(support, query))
            halves = jnp.split(f(both.x, both.mask), [count_rows(support.x)])
            return Episode(
                dataclasses.replace(support, x=halves[0]), dataclasses.replace(query, x=halves[1])
            )
        case Examples():
            examples = episode.with_safe_padding()
            return dataclasses.replace(examples, x=f(examples.x, examples.mask))
        case Stream():
            return dataclasses.replace(episode, x=f(episode.x, None))
        case Pairs():
            first, second = jnp.split(f(join_rows(episode.first, episode.second), None), 2)
            return Pairs(first, second, episode.same)
    raise MetajaxError(
        f"A {type(episode).__name__} is not an episode that an encoder can take. "
        "Pass an Episode, Examples, a Stream or Pairs."
    )


def require_kind(learner: str, episode: Any, *kinds: type) -> None:
    """Refuse an episode that is of none of the `kinds` that `learner` takes."""
    if not isinstance(episode, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise MetajaxError(
            f"{learner} takes {names} here, not {type(episode).__name__}. "
            "Use a sampler that gives those."
        )


def strongly_typed(tree: PyTree) -> PyTree:
    """`tree` as arrays. A Python scalar's weak type would firm up in a loop, and compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def named_leaves(tree: PyTree) -> dict[str, Any]:
    """Each array of `tree` under its dotted path, as stored files name it."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): a for path, a in leaves}
