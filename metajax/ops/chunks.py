"""Loops over a batch in pieces small enough to stay in a CPU core's cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

CACHE_ELEMENTS = 2**20


def _split(
    arrays: tuple[jax.Array, ...], row_elements: int
) -> tuple[list[jax.Array] | None, list[jax.Array] | None]:
    """Return the stacked whole chunks and the rows left over; either may be absent."""
    rows, most = len(arrays[0]), max(1, CACHE_ELEMENTS // row_elements)
    if rows <= most:
        return None, list(arrays)
    # A leftover compiles the work a second time, so prefer a size that leaves none.
    size = next((size for size in range(most, most // 3, -1) if rows % size == 0), most)
    end = rows - rows % size
    whole = [a[:end].reshape(-1, size, *a.shape[1:]) for a in arrays]
    return whole, [a[end:] for a in arrays] if end < rows else None


def map_chunks(f: Callable[..., jax.Array], *arrays: jax.Array, row_elements: int) -> jax.Array:
    """Compute `f(*arrays)`, where `f` treats rows apart and needs `row_elements` for each."""
    whole, rest = _split(arrays, row_elements)
    parts = []
    if whole:
        parts.append(lax.collapse(lax.map(lambda chunk: f(*chunk), whole), 0, 2))
    if rest:
        parts.append(f(*rest))
    return jnp.concatenate(parts)


def sum_chunks(f: Callable[..., jax.Array], *arrays: jax.Array, row_elements: int) -> jax.Array:
    """Compute `f(*arrays)`, where `f` sums over rows and needs `row_elements` for each."""
    whole, rest = _split(arrays, row_elements)
    total = f(*rest) if rest else jnp.zeros_like(jax.eval_shape(f, *arrays))
    if whole:
        total, _ = lax.scan(lambda total, chunk: (total + f(*chunk), None), total, whole)
    return total
