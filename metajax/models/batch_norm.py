"""Gets the mask of real examples to batch-norm layers, however deep in a module they are."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.split_rows import merged
from metajax.ops.normalization import Statistics, batch_statistics

_rows: contextvars.ContextVar[jax.Array | None] = contextvars.ContextVar("rows", default=None)


@contextlib.contextmanager
def counting_rows(mask: jax.Array | None) -> Iterator[None]:
    """Within this block, batch statistics count only the examples where `mask` is true."""
    token = _rows.set(mask)
    try:
        yield
    finally:
        _rows.reset(token)


def counted_rows(rows: int) -> jax.Array | None:
    """The current mask, for a layer whose input has `rows` along its first axis."""
    mask = _rows.get()
    if mask is None:
        return None
    if rows % len(mask):
        raise MetajaxError(
            f"A batch-norm layer got {rows} rows for {len(mask)} masked examples. "
            "Keep examples along the first axis of its input, or pass no mask."
        )
    return jnp.repeat(jnp.asarray(mask, bool), rows // len(mask))


def layer_statistics(x: jax.Array, feature_axes: Any, mask: jax.Array | None) -> Statistics:
    """What a Flax batch-norm layer would measure, under its own mask and the current one."""
    rows = counted_rows(len(x))
    if rows is not None:
        rows = rows.reshape(-1, *[1] * (x.ndim - 1))
        mask = rows if mask is None else rows & jnp.asarray(mask, bool)
    features = np.atleast_1d(feature_axes) % x.ndim
    axes = [axis for axis in range(x.ndim) if axis not in features]
    return merged(batch_statistics(x, mask, axes))


def moving_average(stored: Statistics, batch: Statistics, momentum: float) -> Statistics:
    """Move `stored` towards `batch`; at zero momentum, replace it."""
    if momentum == 0:
        return batch
    return jax.tree.map(lambda old, new: momentum * old + (1 - momentum) * new, stored, batch)


class BatchNorm(nnx.BatchNorm):
    """`nnx.BatchNorm` with masked, centred statistics that stay differentiable once stored."""

    def __call__(
        self, x: Any, use_running_average: bool | None = None, *, mask: jax.Array | None = None
    ) -> jax.Array:
        # The learner decides which statistics apply, so the argument does not override it.
        if self.use_running_average:
            return super().__call__(x, True)
        stored, batch = self.stored(), layer_statistics(x, self.axis, mask)
        self.store(batch)
        y = super().__call__(x, True)
        self.store(moving_average(stored, batch, self.momentum))
        return y

    def stored(self) -> Statistics:
        return Statistics(self.mean[...], self.var[...])

    def store(self, statistics: Statistics) -> None:
        self.mean.set_value(statistics.mean)
        self.var.set_value(statistics.variance)
