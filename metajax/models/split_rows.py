"""Lets spare devices share one batch, with the same result as one device gets."""

import contextvars
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from metajax.episode import PyTree, count_rows
from metajax.ops.normalization import Statistics

ROWS = "metajax_rows"
# A model's outputs and its state.
Outcome = tuple[PyTree, PyTree]
Run = Callable[[PyTree, PyTree, jax.Array | None], Outcome]

# This device's fraction of the real rows, while it works on its part of a batch.
_share: contextvars.ContextVar[jax.Array | None] = contextvars.ContextVar("share", default=None)


def split_rows(f: Run, weights: PyTree, x: PyTree, mask: jax.Array | None) -> Outcome:
    """`f(weights, x, mask)`, with a part of the rows on each device.

    The devices are those along the plan's `ROWS` axis. Rows may meet only through `merged`
    statistics.
    """
    devices, rows = jax.sharding.get_abstract_mesh().shape.get(ROWS, 1), count_rows(x)
    if devices == 1:
        return f(weights, x, mask)
    # This changes no weight, but gives every device the whole gradient for its inner step.
    weights = jax.tree.map(lambda a: lax.pmean(a, ROWS), weights)
    size = -(-rows // devices)
    picks = size * lax.axis_index(ROWS) + jnp.arange(size)
    part = jax.tree.map(lambda a: a[jnp.minimum(picks, rows - 1)], x)
    is_real = picks < rows if mask is None else (picks < rows) & mask[jnp.minimum(picks, rows - 1)]
    token = _share.set(is_real.sum() / (rows if mask is None else mask.sum()))
    try:
        # A part that is all padding needs statistics too, though they will have no weight.
        is_whole = mask is None and rows % devices == 0
        outputs, state = f(weights, part, None if is_whole else is_real | ~is_real.any())
    finally:
        _share.reset(token)
    return jax.tree.map(lambda a: lax.all_gather(a, ROWS, tiled=True)[:rows], outputs), state


def merged(statistics: Statistics) -> Statistics:
    """The statistics of the whole batch, from those of this device's part."""
    share = _share.get()
    if share is None:
        return statistics
    own = jnp.stack([*statistics, jnp.full_like(statistics.mean, share)])
    means, variances, shares = lax.all_gather(own, ROWS, axis=1)
    mean = jnp.sum(shares * means, 0)
    return Statistics(mean, jnp.sum(shares * (variances + jnp.square(means - mean)), 0))
