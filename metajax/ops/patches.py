"""A convolution's three maps as products with a matrix of its windows."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from metajax.ops.chunks import map_chunks, sum_chunks
from metajax.ops.fence import fence
from metajax.ops.geometry import Geometry, Pair, framed, pad_images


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


def outer_products(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a.T @ b`, by transposing as few values as will do.

    XLA's fast matrix product cannot read a transposed left operand, and the barriers stop it
    from folding the transposes into its slow one.
    """
    if a.size <= b.size + a.shape[1] * b.shape[1]:
        return lax.optimization_barrier(lax.optimization_barrier(a).T) @ b
    return lax.optimization_barrier(outer_products(b, a)).T


def elements(geometry: Geometry) -> int:
    """The size of one image's patches."""
    return math.prod(geometry.outputs) * math.prod(geometry.kernel[:3])


def _rows(x: jax.Array, geometry: Geometry) -> jax.Array:
    windows = patches(pad_images(fence(x), geometry.padding), geometry.kernel[:2], geometry.strides)
    return lax.collapse(windows, 0, 3)


def _added_back(kernel: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    """Add each patch back to its pixels, a phase of the stride at a time.

    Transposing `patches` would instead make a full-sized, mostly zero image for every tap.
    """
    (down, across), (rows, columns, channels, _) = geometry.strides, geometry.kernel
    taps = (lax.collapse(y, 0, 3) @ lax.collapse(kernel, 0, 3).T).reshape(*y.shape[:3], -1)
    extra_rows, extra_columns = (rows - 1) // down, (columns - 1) // across

    def placed(i: int, j: int) -> jax.Array:
        tap = lax.slice_in_dim(
            taps, (i * columns + j) * channels, (i * columns + j + 1) * channels, axis=3
        )
        top, left = i // down, j // across
        return pad_images(tap, ((top, extra_rows - top), (left, extra_columns - left)))

    def phase(row: int, column: int) -> jax.Array:
        places = itertools.product(range(row, rows, down), range(column, columns, across))
        return sum((placed(i, j) for i, j in places), jnp.zeros_like(placed(0, 0)))

    lines = [jnp.concatenate([phase(i, j) for j in range(across)], 3) for i in range(down)]
    x = jnp.stack(lines, 2).reshape(len(y), down * lines[0].shape[1], -1, channels)
    return framed(x, [(-before, 0) for before, _ in geometry.padding], geometry.image)
