"""An inner gradient that keeps only its inputs for the meta-gradient (Kemaev et al., 2025).

Its derivative is a block of the loss's Hessian, over the weights and every other input. A
Hessian is symmetric, so the transpose that reverse mode asks for is another block, and either is
one forward-mode pass over the gradient. As a primitive and not a `custom_vjp`, it leaves the
meta-loss open to forward mode too.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.tree_util import Partial

from metajax.episode import PyTree
from metajax.ops.primitives import with_leading_axis
from metajax.tracing import Step, all_steps, has_effects, origin

Places = tuple[int, ...]


def activation_bytes(traced: Any) -> int:
    """Roughly what differentiating a traced function twice would keep of one call."""

    def size(step: Step) -> int:
        if step.primitive.name == "jit":
            return sum(map(size, step.params["jaxpr"].eqns))
        return sum(
            v.aval.size * v.aval.dtype.itemsize for v in step.outvars if hasattr(v.aval, "size")
        )

    # The compiler fuses about half of the values away.
    return sum(map(size, traced.eqns)) // 2


def recomputing_gradient(traced: Any) -> Callable[[Partial, PyTree, jax.Array], PyTree]:
    """Make `fn(loss, weights, step)`, the gradient of a loss that traces to `traced`."""
    if any(map(_is_opaque, all_steps(traced))):
        return jax.checkpoint(gradient_of, prevent_cse=False)
    return _forward_over_reverse


def gradient_of(loss: Partial, weights: PyTree, step: jax.Array) -> PyTree:
    return jax.grad(loss)(weights, step)


def _is_opaque(step: Step) -> bool:
    """A user's own derivative need not be symmetric, or allow forward mode."""
    if step.primitive.name == "custom_jvp_call":
        return str(Path(jax.__file__).parent / "_src") not in origin(step)
    return step.primitive.name == "custom_vjp_call" or has_effects(step)


_forward_over_reverse = jax.custom_jvp(gradient_of)


@functools.partial(_forward_over_reverse.defjvp, symbolic_zeros=True)
def _gradient_and_tangent(primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}
    moving = {i: t for i, t in moving.items() if t.dtype != jax.dtypes.float0}
    _, weights, _ = jax.tree.unflatten(structure, range(len(leaves)))

    def scalar(*leaves: jax.Array) -> jax.Array:
        loss, *arguments = jax.tree.unflatten(structure, leaves)
        return loss(*arguments)

    rows = tuple(jax.tree.leaves(weights))
    products = _block_p.bind(
        *leaves, *moving.values(), scalar=scalar, rows=rows, columns=(*moving,)
    )
    return _forward_over_reverse(*primals), jax.tree.unflatten(
        jax.tree.structure(weights), products
    )


def _product(*operands: Any, scalar: Any, rows: Places, columns: Places) -> list[jax.Array]:
    """The block of `scalar`'s Hessian at the first operands, times the last `len(columns)`."""
    count = len(operands) - len(columns)

    def gradient(*moving: jax.Array) -> list[jax.Array]:
        moved = dict(zip(columns, moving, strict=True))
        return list(jax.grad(scalar, rows)(*(moved.get(i, operands[i]) for i in range(count))))

    return jax.jvp(gradient, [operands[i] for i in columns], list(operands[count:]))[1]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, scalar: Any, rows: Places, columns: Places
) -> list[Any]:
    count = len(operands) - len(columns)
    given = {i: c for i, c in zip(rows, cotangents, strict=True) if type(c) is not ad.Zero}
    products = _block_p.bind(
        *operands[:count], *given.values(), scalar=scalar, rows=columns, columns=(*given,)
    )
    pairs = zip(products, operands[count:], strict=True)
    return [None] * count + [a if ad.is_undefined_primal(linear) else None for a, linear in pairs]


def _batch(operands: Any, axes: Any, *, scalar: Any, rows: Places, columns: Places) -> Any:
    def total(*leaves: jax.Array) -> jax.Array:
        return jnp.sum(jax.vmap(scalar)(*leaves))

    batched = with_leading_axis(operands, axes)
    return _block_p.bind(*batched, scalar=total, rows=rows, columns=columns), [0] * len(rows)


def _differentiate(primals: Any, tangents: Any, **block: Any) -> Any:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(functools.partial(_product, **block), list(primals), tangents)


_block_p = Primitive("metajax_hessian_block")
_block_p.multiple_results = True
_block_p.def_impl(_product)
_block_p.def_abstract_eval(lambda *operands, rows, **_: [operands[i] for i in rows])
ad.primitive_transposes[_block_p] = _transpose
ad.primitive_jvps[_block_p] = _differentiate
batching.primitive_batchers[_block_p] = _batch
mlir.register_lowering(_block_p, mlir.lower_fun(_product))
