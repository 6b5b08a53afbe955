"""Feeds a sampler whose examples stay on disk.

Keys decide which rows an episode takes, so those rows can be read ahead of time. The compiled
step gets a window of them in place of the whole array, and draws the very same episodes.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metajax.data.classes import OnDisk
from metajax.data.prefetch import prefetched
from metajax.episode import Sampler, map_inputs

BYTES_A_WINDOW = 2**26
_WINDOWS_AHEAD, _WINDOWS_PLANNED = 2, 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Window:
    """Some rows of a larger array, in order, indexed as that array is."""

    rows: Any
    values: Any

    def __getitem__(self, rows: jax.Array) -> jax.Array:
        return self.values[jnp.searchsorted(self.rows, rows)]


@jax.tree_util.register_static
class _RowNumbers:
    def __getitem__(self, rows: jax.Array) -> jax.Array:
        return rows


_ROW_NUMBERS = _RowNumbers()


def is_streamed(sampler: Sampler) -> bool:
    return any(isinstance(leaf, OnDisk) for leaf in jax.tree.leaves(sampler))


def episodes_a_window(sampler: Sampler) -> int:
    """How many episodes' examples to hold in memory at once."""
    return max(1, BYTES_A_WINDOW // (_rows_an_episode(sampler) * _disk(sampler)[:1].nbytes))


def window_like(sampler: Sampler, episodes: int) -> Sampler:
    """The shapes of a window for this many episodes. A sampler in memory needs none."""
    if not is_streamed(sampler):
        return sampler
    disk, rows = _disk(sampler), episodes * _rows_an_episode(sampler)
    values = jax.ShapeDtypeStruct((rows, *disk.shape[1:]), jnp.result_type(disk.dtype))
    return _changed(sampler, x=_Window(jax.ShapeDtypeStruct((rows,), jnp.result_type(int)), values))


def windows(sampler: Sampler, batches: Iterable[jax.Array]) -> Iterator[Sampler]:
    """For each batch of keys, a sampler in memory that is right for those keys."""
    disk, numbering, batches = _disk(sampler), _numbering(sampler), iter(batches)

    def read(rows: np.ndarray) -> Sampler:
        return _changed(sampler, x=_Window(rows, disk[rows]))

    # Only this thread may use the devices: a call from another could deadlock their sums.
    while planned := [
        np.asarray(_rows_used(numbering, keys))
        for keys in itertools.islice(batches, _WINDOWS_PLANNED)
    ]:
        yield from prefetched(read, planned, _WINDOWS_AHEAD)


@jax.jit
def _rows_used(numbering: Sampler, keys: jax.Array) -> jax.Array:
    def of_episode(key: jax.Array) -> jax.Array:
        found = []
        map_inputs(lambda rows, _: found.append(rows) or rows, numbering(key))  # type: ignore[func-returns-value]
        return found[0]

    return jnp.sort(jax.vmap(of_episode)(keys).ravel())


def _rows_an_episode(sampler: Sampler) -> int:
    return int(jax.eval_shape(_rows_used, _numbering(sampler), jax.random.key(0)[None]).size)


def _disk(sampler: Sampler) -> OnDisk:
    return next(leaf for leaf in jax.tree.leaves(sampler) if isinstance(leaf, OnDisk))


def _changed(sampler: Sampler, **fields: Any) -> Sampler:
    """`sampler`, with new `fields` in the part of it that holds the examples."""

    def is_holder(node: Any) -> bool:
        return isinstance(getattr(node, "x", None), OnDisk)

    def change(node: Any) -> Any:
        return dataclasses.replace(node, **fields) if is_holder(node) else node

    return jax.tree.map(change, sampler, is_leaf=is_holder)


_numbering: Callable[[Sampler], Sampler] = functools.partial(
    _changed, x=_ROW_NUMBERS, rescale=False, augment=None
)
