"""Convolutions of any rank, dilation and grouping, in terms of the plain two-dimensional one."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from metajax.ops.convolution import conv
from metajax.ops.geometry import Pair


class Axis(NamedTuple):
    """How a kernel moves along one axis."""

    stride: int = 1
    padding: Pair = (0, 0)
    dilation: int = 1
    input_dilation: int = 1


def general_conv(x: jax.Array, kernel: jax.Array, axes: Sequence[Axis], groups: int) -> jax.Array:
    """Convolve `x` (batch, *axes, in) with `kernel` (*axes, in / groups, out)."""
    is_plain = all(axis.dilation == axis.input_dilation == 1 for axis in axes)
    if len(axes) == 2 and groups == 1 and is_plain:
        return conv(x, kernel, [a.stride for a in axes], [a.padding for a in axes])
    if len(axes) == 1:
        return general_conv(x[:, None], kernel[None], [Axis(), *axes], groups)[:, 0]

    widths = [(*axis.padding, axis.input_dilation - 1) for axis in axes]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    axes = [Axis(axis.stride, dilation=axis.dilation) for axis in axes]
    if groups > 1:
        return _grouped(x, kernel, axes, groups)
    for place, axis in enumerate(axes):
        if axis.dilation > 1 or place < len(axes) - 2:
            # The taps along this axis become more channels.
            x = jnp.concatenate(_taps(x, place, kernel.shape[place], axis), -1)
            kernel = jnp.concatenate(jnp.split(kernel, kernel.shape[place], place), -2)
            axes[place] = Axis()
    images, flat = lax.collapse(x, 0, x.ndim - 3), kernel.reshape(kernel.shape[-4:])
    y = general_conv(images, flat, axes[-2:], 1)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _taps(x: jax.Array, place: int, count: int, axis: Axis) -> list[jax.Array]:
    """What each tap of a kernel meets, along one axis."""
    span = x.shape[place + 1] - (count - 1) * axis.dilation
    starts = range(0, count * axis.dilation, axis.dilation)
    return [lax.slice_in_dim(x, i, i + span, axis.stride, place + 1) for i in starts]


def _grouped(x: jax.Array, kernel: jax.Array, axes: Sequence[Axis], groups: int) -> jax.Array:
    if kernel.shape[-2] > 1:
        x, kernel = (a.reshape(*a.shape[:-1], groups, -1) for a in (x, kernel))
        y = jax.vmap(lambda x, kernel: general_conv(x, kernel, axes, 1), -2, -2)(x, kernel)
        return lax.collapse(y, y.ndim - 2)
    # With one channel to a group there is nothing for a matrix product to sum.
    taps = [jnp.repeat(x, kernel.shape[-1] // groups, -1)]
    for place, axis in enumerate(axes):
        taps = [*itertools.chain(*(_taps(a, place, kernel.shape[place], axis) for a in taps))]
    weights = jnp.unstack(kernel.reshape(len(taps), -1))
    return functools.reduce(jnp.add, map(jnp.multiply, taps, weights))
