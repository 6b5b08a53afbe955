"""Batch statistics that respect a mask and stay accurate when the mean is large."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Statistics(NamedTuple):
    """The mean and the biased variance of each feature."""

    mean: jax.Array
    variance: jax.Array


def batch_statistics(
    x: jax.Array, mask: jax.Array | None = None, axes: Sequence[int] | None = None
) -> Statistics:
    """Statistics of `x` over `axes` (all but the last), where `mask`, if given, is true.

    `mask` must broadcast against `x`.
    """
    axes = tuple(range(x.ndim - 1) if axes is None else axes)
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    # E[x²] - mean² cancels in float32, so centre first. The statistics are the same about any
    # fixed point, and a fixed one spares each derivative a pass over `x`.
    centre = jnp.mean(lax.stop_gradient(x), axes, where=mask, keepdims=True)
    drift, spread = (jnp.mean(a, axes, where=mask) for a in (x - centre, jnp.square(x - centre)))
    return Statistics(centre.squeeze(axes) + drift, spread - jnp.square(drift))


def normalize(
    x: jax.Array, statistics: Statistics, scale: jax.Array, offset: jax.Array, epsilon: float = 1e-5
) -> jax.Array:
    """Standardise the last axis of `x`, then scale and shift it."""
    return (x - statistics.mean) * (scale * lax.rsqrt(statistics.variance + epsilon)) + offset
