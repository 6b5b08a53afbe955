"""A boundary that XLA's CPU compiler does not fuse loops across."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def fence(x: jax.Array) -> jax.Array:
    """`x`, finished in memory, at no cost of its own.

    XLA fuses reshapes, pads and transposes into the arithmetic beside them, and then fails to
    vectorise the loop. It drops `optimization_barrier` before it fuses, but leaves a call alone.
    """
    return _fence_p.bind(x)


def fenced(f: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`f`, with a fence before each operand and after the result."""

    @functools.wraps(f)
    def apart(*operands: jax.Array, **options: Any) -> jax.Array:
        return fence(f(*map(fence, operands), **options))

    return apart


@jax.jit
def _identity(x: jax.Array) -> jax.Array:
    return x.reshape(-1).reshape(x.shape)


def _as_call(x: jax.Array) -> jax.Array:
    return set_xla_metadata(_identity(x), inlineable="false")


_fence_p = Primitive("metajax_fence")
_fence_p.def_impl(lambda x: x)
_fence_p.def_abstract_eval(lambda x: x)
ad.deflinear2(_fence_p, lambda cotangent, x: [fence(cotangent)])
batching.defvectorized(_fence_p)
mlir.register_lowering(_fence_p, lambda context, x: [x])
mlir.register_lowering(_fence_p, mlir.lower_fun(_as_call, multiple_results=False), platform="cpu")
