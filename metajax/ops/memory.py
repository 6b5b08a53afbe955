"""Addressing, reading and writing an external memory.

A memory is stored as (width, rows), as the long axis vectorises best when it is last. Each head
has a weighting over the rows, so weightings are (heads, rows), vectors such as keys are
(heads, width), and a head's scalars are (heads,).
"""

import jax
import jax.numpy as jnp
from jax import lax

from metajax.ops.distances import unit_length

# Rows shorter than this count as empty, and so match no key.
_EMPTY = 1e-3


def content_weights(memory: jax.Array, keys: jax.Array, strengths: jax.Array) -> jax.Array:
    """A softmax over the rows of `strengths` times each key's cosine with the row."""
    inverse_lengths = lax.rsqrt(jnp.sum(memory * memory, 0) + _EMPTY**2)
    scaled = strengths[:, None] * unit_length(keys, _EMPTY)
    return jax.nn.softmax(scaled @ memory * inverse_lengths)


def interpolate(weights: jax.Array, others: jax.Array, gates: jax.Array) -> jax.Array:
    """`weights` where a head's gate is 1, `others` where it is 0, and a blend between."""
    return others + gates[:, None] * (weights - others)


def shift_weights(weights: jax.Array, shifts: jax.Array) -> jax.Array:
    """Move weightings round the rows. `shifts` (heads, 2k + 1) weighs the moves from -k to k."""
    reach = shifts.shape[1] // 2
    moved = (shifts[:, i, None] * jnp.roll(weights, i - reach, 1) for i in range(2 * reach + 1))
    return sum(moved, jnp.zeros_like(weights))


def sharpen(weights: jax.Array, powers: jax.Array) -> jax.Array:
    """Raise weightings to `powers` and normalise them, with finite derivatives at zero."""
    return jax.nn.softmax(powers[:, None] * jnp.log(weights + 1e-12))


def read_memory(memory: jax.Array, weights: jax.Array) -> jax.Array:
    """Each head's weighted sum of the rows."""
    return weights @ memory.T


def write_memory(
    memory: jax.Array, weights: jax.Array, erase: jax.Array, add: jax.Array
) -> jax.Array:
    """Let every head erase, then every head add, in proportion to its weighting."""
    # As matrix products, the outer products get derivatives that XLA runs faster than sums.
    for weighting, vector in zip(weights[:, None], erase[:, None], strict=True):
        memory = memory * (1 - vector.T @ weighting)
    return memory + add.T @ weights


def least_used(usage: jax.Array, heads: int) -> jax.Array:
    """One-hot weightings of the rows with the least `usage` (rows,), from the very least up."""
    _, rows = lax.top_k(-lax.stop_gradient(usage), heads)
    return jax.nn.one_hot(rows, len(usage), dtype=usage.dtype)


def write_least_used(
    memory: jax.Array, usage: jax.Array, last_reads: jax.Array, gates: jax.Array, add: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Least-recently-used access: clear the least-used row, then let every head add.

    A head writes where it last read if its gate is 1, and to a little-used row of its own if
    it is 0. Returns the new memory and the write weightings.
    """
    free = least_used(usage, len(add))
    weights = interpolate(last_reads, free, gates)
    return memory * (1 - free[0]) + add.T @ weights, weights
