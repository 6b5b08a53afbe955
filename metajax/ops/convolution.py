"""Two-dimensional convolution that stays fast at every order of derivative.

A convolution ties three arrays together: the input, the kernel and the output. Any two give
the third by a bilinear map, and the transposes of each map are the other two. One primitive
covers all three, so autodiff never emits the grouped, dilated or transposed convolutions that
XLA runs slowly on a CPU. `custom_vjp` could not do this, as it rules out forward mode.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from metajax.errors import MetajaxError
from metajax.ops.chunks import map_chunks, sum_chunks
from metajax.ops.primitives import binary_primitive

Pair = tuple[int, int]
Padding = str | int | Sequence[Pair]

_ROLES = ("input", "kernel", "output")
_LAYOUT = ("NHWC", "HWIO", "NHWC")
_FEW_CHANNELS = 8


class Geometry(NamedTuple):
    """The shapes of one convolution, without its batch size."""

    image: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: Pair
    padding: tuple[Pair, ...]

    @property
    def is_dense(self) -> bool:
        """Whether windows overlap fully, on enough channels for XLA's own kernel to win."""
        return self.strides == (1, 1) and min(self.kernel[2:]) >= _FEW_CHANNELS

    @property
    def patch_elements(self) -> int:
        return math.prod(self.image) * math.prod(self.kernel[:2]) // math.prod(self.strides) + 1


def conv(
    x: jax.Array, kernel: jax.Array, strides: int | Sequence[int] = 1, padding: Padding = "SAME"
) -> jax.Array:
    """Convolve `x` (batch, height, width, in) with `kernel` (rows, columns, in, out).

    Equals `lax.conv_general_dilated` in that layout. `padding` is "SAME", "VALID", a width for
    all sides, or a (before, after) pair for each axis.
    """
    if x.ndim != 4 or kernel.ndim != 4 or x.shape[3] != kernel.shape[2]:
        raise MetajaxError(
            f"Cannot convolve images of shape {x.shape} with a kernel of shape {kernel.shape}. "
            "Pass (batch, height, width, channels) and (rows, columns, channels, features)."
        )
    down, across = (strides, strides) if isinstance(strides, int) else strides
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (down, across), padding)
    elif isinstance(padding, int):
        padding = [(padding, padding)] * 2
    pairs = tuple((int(before), int(after)) for before, after in padding)
    geometry = Geometry(x.shape[1:], kernel.shape, (down, across), pairs)
    dtype = jnp.result_type(x, kernel)
    return _conv_p.bind(x.astype(dtype), kernel.astype(dtype), result="output", geometry=geometry)


def conv_general_dilated(
    lhs: jax.Array,
    rhs: jax.Array,
    window_strides: Sequence[int],
    padding: str | Sequence[Pair],
    **options: Any,
) -> jax.Array:
    """`lax.conv_general_dilated` as Flax layers call it, through `conv` wherever that applies."""
    layout = options.get("dimension_numbers")
    dilations = [*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ())]
    if (
        lhs.ndim == 4
        and layout == lax.conv_dimension_numbers(lhs.shape, rhs.shape, _LAYOUT)
        and all(dilation == 1 for dilation in dilations)
        and options.get("feature_group_count", 1) == 1
        and options.get("precision") is None
        and options.get("preferred_element_type") is None
    ):
        return conv(lhs, rhs, window_strides, padding)
    return lax.conv_general_dilated(lhs, rhs, window_strides, padding, **options)


def pad_images(x: jax.Array, padding: Sequence[Pair]) -> jax.Array:
    """Pad height and width with zeros; a negative width crops."""
    widths = [(0, 0, 0), *((*pair, 0) for pair in padding), (0, 0, 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def patches(x: jax.Array, window: Sequence[int], strides: Pair) -> jax.Array:
    """Every whole window of `x`, as (batch, down, across, rows * columns * channels)."""
    n, height, width, channels = x.shape
    down, across = height - window[0] + 1, width - window[1] + 1
    taps = [
        lax.slice(x, (0, i, j, 0), (n, i + down, j + across, channels), (1, *strides, 1))
        for i in range(window[0])
        for j in range(window[1])
    ]
    return jnp.concatenate(taps, -1)


def _native(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    return lax.conv_general_dilated(
        x, kernel, geometry.strides, geometry.padding, dimension_numbers=_LAYOUT
    )


def _by_patches(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    rows = patches(pad_images(x, geometry.padding), geometry.kernel[:2], geometry.strides)
    product = lax.collapse(rows, 0, 3) @ lax.collapse(kernel, 0, 3)
    return product.reshape(*rows.shape[:3], -1)


def _portable(a: jax.Array, b: jax.Array, *, result: str, geometry: Geometry) -> jax.Array:
    """XLA's own convolution, or the transpose of it that gives `result`."""
    if a.ndim > 4:
        return jax.vmap(functools.partial(_portable, result=result, geometry=geometry))(a, b)
    if result == "output":
        return _native(a, b, geometry)
    if result == "kernel":
        kernel = jax.ShapeDtypeStruct(geometry.kernel, a.dtype)
        return jax.linear_transpose(lambda kernel: _native(a, kernel, geometry), kernel)(b)[0]
    x = jax.ShapeDtypeStruct((len(b), *geometry.image), a.dtype)
    return jax.linear_transpose(lambda x: _native(x, a, geometry), x)(b)[0]


def _fenced(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    # The barriers stop XLA folding transposes in, which takes it off its fast kernel.
    x, kernel = lax.optimization_barrier((x, kernel))
    return lax.optimization_barrier(_native(x, kernel, geometry))


def _full_padding(geometry: Geometry) -> tuple[Pair, ...]:
    """The padding that makes a flipped kernel map outputs back to inputs, at stride 1."""
    axes = zip(geometry.kernel, geometry.padding, strict=False)
    return tuple((taps - 1 - before, taps - 1 - after) for taps, (before, after) in axes)


def _sum_outer_products(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = lax.collapse(a, 0, 3), lax.collapse(b, 0, 3)
    if a.shape[1] <= b.shape[1]:
        return a.T @ b
    # XLA's product is up to 1.6 times faster with the wider operand on the right.
    return lax.optimization_barrier(b.T @ a).T


def _dense_kernel(x: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    """Shift `x` by columns and `y` by rows: 3 + 3 copies where patches would make 9."""
    rows, columns, channels, features = geometry.kernel
    x = patches(pad_images(x, ((0, 0), geometry.padding[1])), (1, columns), (1, 1))
    y = patches(pad_images(y, (_full_padding(geometry)[0], (0, 0))), (rows, 1), (1, 1))
    product = _sum_outer_products(x, y).reshape(columns, channels, rows, features)
    return product.transpose(2, 0, 1, 3)[::-1]


def _patch_kernel(x: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
    rows = patches(pad_images(x, geometry.padding), geometry.kernel[:2], geometry.strides)
    return _sum_outer_products(rows, y).reshape(geometry.kernel)


def _patch_input(kernel: jax.Array, y: jax.Array, geometry: Geometry) -> jax.Array:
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
    axes = zip(geometry.padding, geometry.image, x.shape[1:], strict=False)
    return pad_images(x, [(-before, size + before - have) for (before, _), size, have in axes])


def _cpu(a: jax.Array, b: jax.Array, *, result: str, geometry: Geometry) -> jax.Array:
    if a.ndim > 4:
        return lax.map(lambda pair: _cpu(*pair, result=result, geometry=geometry), (a, b))
    if a.size == 0 or b.size == 0:
        return _portable(a, b, result=result, geometry=geometry)
    size = geometry.patch_elements
    if result == "kernel":
        product = _dense_kernel if geometry.is_dense else _patch_kernel
        return sum_chunks(functools.partial(product, geometry=geometry), a, b, row_elements=size)
    if result == "output":
        if geometry.is_dense:
            return _fenced(a, b, geometry)
        return map_chunks(lambda x: _by_patches(x, b, geometry), a, row_elements=size)
    if geometry.is_dense:
        flipped = a[::-1, ::-1].swapaxes(2, 3)
        return _fenced(b, flipped, geometry._replace(padding=_full_padding(geometry)))
    return map_chunks(lambda y: _patch_input(a, y, geometry), b, row_elements=size)


def _transpose(
    position: int, cotangent: jax.Array, *operands: Any, result: str, geometry: Geometry
) -> jax.Array:
    roles = [role for role in _ROLES if role != result]
    arrays = {result: cotangent, **dict(zip(roles, operands, strict=True))}
    known = [arrays[role] for role in _ROLES if role != roles[position]]
    return _conv_p.bind(*known, result=roles[position], geometry=geometry)


_conv_p = binary_primitive("metajax_conv", _portable, _cpu)
ad.defbilinear(_conv_p, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
