"""Computes once what a function would otherwise repeat at every inner step."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.tree_util import Partial

from metajax.episode import PyTree
from metajax.tracing import Step, bind, has_effects, interpret


class _Slot:
    """A value that is only filled in at each call."""


def hoisted(f: Callable[..., PyTree], *like: PyTree) -> Partial:
    """`f`, for arguments shaped `like` these, with all that does not depend on them done now.

    That covers a frozen body, and the patches and moments of the images. The result is a pytree
    of the traced values that it uses, so it closes over none.
    """
    traced, shapes = jax.make_jaxpr(f, return_shape=True)(*like)
    arguments = [_Slot() for _ in traced.in_avals]
    later: list[tuple[Step, list[Any], list[_Slot]]] = []
    fixed: dict[int, tuple[_Slot, jax.Array]] = {}

    def explicit(value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return fixed.setdefault(id(value), (_Slot(), value))[0]
        return value

    def visit(step: Step, inputs: list[Any]) -> Sequence[Any]:
        if not has_effects(step) and not any(isinstance(value, _Slot) for value in inputs):
            return bind(step, inputs)
        later.append((step, [explicit(v) for v in inputs], [_Slot() for _ in step.outvars]))
        return later[-1][2]

    results = [explicit(value) for value in interpret(traced, arguments, visit)]
    slots = [*(slot for slot, _ in fixed.values()), *arguments]

    def replay(*given: PyTree) -> PyTree:
        filled = dict(zip(slots, jax.tree.leaves(given), strict=True))

        def read(values: Sequence[Any]) -> list[Any]:
            return [filled[value] if isinstance(value, _Slot) else value for value in values]

        for step, inputs, outputs in later:
            filled.update(zip(outputs, bind(step, read(inputs)), strict=True))
        return jax.tree.unflatten(jax.tree.structure(shapes), read(results))

    # Jitted, so that each way of differentiating it is traced only once.
    return Partial(jax.jit(replay), [value for _, value in fixed.values()])
