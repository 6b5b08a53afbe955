"""JAX primitives that each platform lowers in its own way."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Implementation = Callable[..., jax.Array]


def binary_primitive(name: str, portable: Implementation, cpu: Implementation) -> Primitive:
    """Make a primitive of two arrays, lowered by `cpu` on CPUs and by `portable` elsewhere.

    `vmap` gives both operands a new leading axis, so the implementations must take any number
    of those. The caller adds the differentiation rules.
    """
    primitive = Primitive(name)

    @functools.lru_cache(maxsize=1024)
    def result_of(*operands: jax.ShapeDtypeStruct, **options: Any) -> jax.ShapeDtypeStruct:
        return jax.eval_shape(functools.partial(portable, **options), *operands)

    def abstract(*operands: Any, **options: Any) -> Any:
        result = result_of(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in operands), **options)
        return operands[0].update(shape=result.shape, dtype=result.dtype, weak_type=False)

    @functools.lru_cache(maxsize=1024)
    def compiled(**options: Any) -> Implementation:
        return jax.jit(functools.partial(primitive.bind, **options))

    def run_eagerly(*operands: jax.Array, **options: Any) -> jax.Array:
        with jax.disable_jit(False):
            return compiled(**options)(*operands)

    def batch(operands: Any, axes: Any, **options: Any) -> tuple[jax.Array, int]:
        return primitive.bind(*with_leading_axis(operands, axes), **options), 0

    primitive.def_abstract_eval(abstract)
    primitive.def_impl(run_eagerly)
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(portable, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(cpu, multiple_results=False), platform="cpu")
    return primitive


def with_leading_axis(operands: Any, axes: Any) -> list[jax.Array]:
    """Give every operand of a primitive under `vmap` the mapped axis, as its first."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    return [
        jnp.broadcast_to(a, (size, *jnp.shape(a))) if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in pairs
    ]
