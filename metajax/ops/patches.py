"""A convolution's three maps as products with a matrix of its windows."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.ops.chunks import map_chunks, sum_chunks
from metajax.ops.dense import outer_products
from metajax.ops.fence import fence
from metajax.ops.geometry import Geometry, Pair, pad_images
from metajax.ops.pooling import gate


def patches(x: jax.Array, window: Sequence[int], strides: Pair) -> jax.Array:
    """Every whole window of `x`, as (batch, down, across, rows * columns * channels)."""
    n, height, width, channels = x.shape
    shape = (n, (height - window[0]) // strides[0] + 1, (width - window[1]) // strides[1] + 1)
    steps = (1, strides[0], strides[1] * channels)
    corners = jnp.stack(
        [a.ravel() * step for a, step in zip(jnp.indices(shape), steps, strict=True)], 1
    )
    # A gather copies each row of a window as one run, twice as fast as joining strided slices.
    layout = lax.GatherDimensionNumbers((1, 2), (0,), (0, 1, 2))
    size, lines = (1, window[0], window[1] * channels), fence(lax.collapse(x, 2, 4))
    rows = lax.gather(lines, fence(corners), layout, size, mode="promise_in_bounds")
    return fence(rows).reshape(*shape, -1)


def output_of(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    def product(x: jax.Array) -> jax.Array:
        y = _rows(x, geometry) @ lax.collapse(kernel, 0, 3)
        return y.reshape(len(x), *geometry.outputs, -1)

    return map_chunks(product, x, row_elements=elements(geometry))


def kernel_of(x: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        return outer_products(_rows(x, geometry), lax.collapse(y, 0, 3))

    return sum_chunks(product, x, y, row_elements=elements(geometry)).reshape(geometry.kernel)


def input_of(kernel: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    return map_chunks(
        lambda y: _added_back(kernel, y, geometry), y, row_elements=elements(geometry)
    )


def elements(geometry: Geometry) -> int:
    """The size of one image's patches."""
    return math.prod(geometry.outputs) * math.prod(geometry.kernel[:3])


def _rows(x: jax.Array, geometry: Geometry) -> jax.Array:
    windows = patches(pad_images(fence(x), geometry.padding), geometry.kernel[:2], geometry.strides)
    return lax.collapse(windows, 0, 3)


def _added_back(kernel: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    """Have each pixel fetch its share of the few patches that cover it.

    Transposing `patches` would scatter instead, which XLA does a value at a time.
    """
    rows, columns, channels, _ = geometry.kernel
    taps = (lax.collapse(y, 0, 3) @ lax.collapse(kernel, 0, 3).T).reshape(len(y), -1, channels)
    taps, shares = fence(taps), []
    axes = zip(geometry.image, (rows, columns), geometry.strides, geometry.padding, strict=False)
    for (down, row), (across, column) in itertools.product(*(_covers(*axis) for axis in axes)):
        place = np.broadcast_arrays(down[:, None], across, row[:, None], column)
        sizes = (*geometry.outputs, rows, columns)
        exists = np.all([(at >= 0) & (at < size) for at, size in zip(place, sizes, strict=True)], 0)
        index = np.ravel_multi_index(place, sizes, "clip").ravel()
        share = taps.at[:, index].get(mode="promise_in_bounds")
        shares.append(gate(share, jnp.asarray(exists.reshape(-1, 1))))
    return fence(functools.reduce(jnp.add, shares)).reshape(len(y), *geometry.image)


def _covers(size: int, taps: int, stride: int, padding: Pair) -> list[tuple[np.ndarray, ...]]:
    """Along an axis, the windows that may cover each pixel, and with which of their taps."""
    window, tap = np.divmod(np.arange(size) + padding[0], stride)
    return [(window - back, tap + back * stride) for back in range(math.ceil(taps / stride))]
