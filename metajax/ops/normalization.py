"""Batch statistics that respect a mask and stay accurate when the mean is large."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

CHANNEL_STATISTICS = "metajax_channel_statistics"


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
    if axes is None or tuple(axes) == tuple(range(x.ndim - 1)):
        return metajax_channel_statistics(x, mask)
    return _statistics(x, mask, tuple(axes))


@jax.jit
def metajax_channel_statistics(x: jax.Array, mask: jax.Array | None) -> Statistics:
    """Jitted under this name so that the fast path can find it in a trace."""
    return _statistics(x, mask, tuple(range(x.ndim - 1)))


def _statistics(x: jax.Array, mask: jax.Array | None, axes: tuple[int, ...]) -> Statistics:
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    # E[x²] - mean² cancels in float32, so centre first. Any fixed point near the mean will do:
    # a fixed one spares each derivative a pass over `x`, and one image's mean spares another.
    sample = x[:1] if mask is None and 0 in axes and x.ndim > 3 else x
    centre = jnp.mean(lax.stop_gradient(sample), axes, where=mask, keepdims=True)
    drift, spread = (jnp.mean(a, axes, where=mask) for a in (x - centre, jnp.square(x - centre)))
    return Statistics(centre.squeeze(axes) + drift, spread - jnp.square(drift))
