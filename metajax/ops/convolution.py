"""Two-dimensional convolution that stays fast at every order of derivative.

A convolution ties three arrays together: the input, the kernel and the output. Any two give
the third by a bilinear map, and the transposes of each map are the other two. One primitive
covers all three, so autodiff never emits the grouped, dilated or transposed convolutions that
XLA runs slowly on a CPU. `custom_vjp` could not do this, as it rules out forward mode.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from metajax.errors import MetajaxError
from metajax.ops import patches
from metajax.ops.dense import outer_products
from metajax.ops.fence import fenced
from metajax.ops.geometry import Geometry, Pair, flipped
from metajax.ops.primitives import binary_primitive
from metajax.ops.winograd import best_tiling

Padding = str | int | Sequence[Pair]

_ROLES = ("input", "kernel", "output")
_LAYOUT = ("NHWC", "HWIO", "NHWC")
# With fewer channels, forming the patches of the output costs more than adding patches back.
_FEW_CHANNELS = 8
# A loop copies each task in and out, which costs one with fewer as much as its products.
_FEW_PATCH_ELEMENTS = 2**19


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


def _native(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    return lax.conv_general_dilated(
        x, kernel, geometry.strides, geometry.padding, dimension_numbers=_LAYOUT
    )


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


def _pointwise(a: jax.Array, b: jax.Array, result: str, geometry: Geometry) -> jax.Array:
    first, second = lax.collapse(a, 0, 3), lax.collapse(b, 0, 3)
    if result == "kernel":
        return outer_products(first, second).reshape(geometry.kernel)
    if result == "output":
        return (first @ second).reshape(*a.shape[:3], -1)
    return (second @ first.T).reshape(*b.shape[:3], -1)


@fenced
def _cpu(a: jax.Array, b: jax.Array, *, result: str, geometry: Geometry) -> jax.Array:
    if a.size == 0 or b.size == 0 or 0 in geometry.outputs:
        return _portable(a, b, result=result, geometry=geometry)
    is_wide = min(geometry.kernel[2:]) >= _FEW_CHANNELS
    if result == "input" and is_wide and geometry.strides == (1, 1) and not geometry.is_pointwise:
        return _cpu(b, flipped(a), result="output", geometry=geometry.reversed())
    if a.ndim > 4:
        one = functools.partial(_cpu, result=result, geometry=geometry)
        images = b.shape[-4] if result == "input" else a.shape[-4]
        if images * patches.elements(geometry) <= _FEW_PATCH_ELEMENTS:
            return jax.vmap(one)(a, b)
        return lax.map(lambda pair: one(*pair), (a, b))
    if geometry.is_pointwise:
        return _pointwise(a, b, result, geometry)
    if result == "input":
        return patches.input_of(a, b, geometry)
    # Half precision has no digits to spare for the transforms.
    tiling = best_tiling(geometry, len(a)) if a.dtype in (jnp.float32, jnp.float64) else None
    if tiling:
        return (tiling.kernel_of if result == "kernel" else tiling.output_of)(a, b)
    return (patches.kernel_of if result == "kernel" else patches.output_of)(a, b, geometry)


def _transpose(
    position: int, cotangent: jax.Array, *operands: Any, result: str, geometry: Geometry
) -> jax.Array:
    roles = [role for role in _ROLES if role != result]
    arrays = {result: cotangent, **dict(zip(roles, operands, strict=True))}
    known = [arrays[role] for role in _ROLES if role != roles[position]]
    return _conv_p.bind(*known, result=roles[position], geometry=geometry)


_conv_p = binary_primitive("metajax_conv", _portable, _cpu)
ad.defbilinear(_conv_p, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
