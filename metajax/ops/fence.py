"""A boundary that XLA's CPU compiler does not fuse loops across."""

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def fence(x: jax.Array) -> jax.Array:
    """`x`, finished in memory, at no cost of its own.

    XLA fuses reshapes, pads and transposes into the arithmetic beside them, and then fails to
    vectorise the loop. It drops `optimization_barrier` before it fuses, but leaves a call alone.
    """
    return set_xla_metadata(_fence(x), inlineable="false")


@jax.jit
def _fence(x: jax.Array) -> jax.Array:
    return x.reshape(-1).reshape(x.shape)
