"""A dense layer's product, whose weight gradient stays off XLA's slow path at every order."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching

from metajax.ops.fence import fence
from metajax.ops.primitives import binary_primitive, with_leading_axis

# Up to this many outer products are summed in one loop, which the weights' update then joins.
_FEW_ROWS = 16


def dense(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x @ weights`, for a matrix of `weights` and any rows `x` of the same type."""
    return _dense_p.bind(lax.collapse(x, 0, -1), weights).reshape(*x.shape[:-1], weights.shape[1])


def outer_products(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a.mT @ b`, by transposing as few values as will do.

    XLA's fast matrix product cannot read a transposed left operand, and the barriers stop it
    from folding the transposes into its slow one.
    """
    (rows, left), right = a.shape[-2:], b.shape[-1]
    if rows * left <= (rows + left) * right:
        return lax.optimization_barrier(lax.optimization_barrier(a).mT) @ b
    return lax.optimization_barrier(outer_products(b, a)).mT


def _weight_gradient(x: jax.Array, y: jax.Array) -> jax.Array:
    x, y, rows = fence(x), fence(y), x.shape[-2]
    if not 0 < rows <= _FEW_ROWS:
        return fence(outer_products(x, y))
    return functools.reduce(jnp.add, (x[..., i, :, None] * y[..., i, None, :] for i in range(rows)))


def _batch(operands: Any, axes: Any) -> tuple[jax.Array, int]:
    if axes[1] is not None:
        return _dense_p.bind(*with_leading_axis(operands, axes)), 0
    # Tasks that share their weights make one taller product.
    x = jnp.moveaxis(operands[0], axes[0], -3)
    y = _dense_p.bind(lax.collapse(x, -3, -1), operands[1])
    return y.reshape(*x.shape[:-1], y.shape[-1]), x.ndim - 3


_dense_p = binary_primitive("metajax_dense", jnp.matmul, lambda x, w: fence(fence(x) @ w))
_outer_p = binary_primitive("metajax_outer", lambda a, b: a.mT @ b, _weight_gradient)
batching.primitive_batchers[_dense_p] = _batch
ad.defbilinear(
    _dense_p, lambda dy, x, w: _dense_p.bind(dy, w.mT), lambda dy, x, w: _outer_p.bind(x, dy)
)
ad.defbilinear(
    _outer_p, lambda dw, x, y: _dense_p.bind(y, dw.mT), lambda dw, x, y: _dense_p.bind(x, dw)
)
