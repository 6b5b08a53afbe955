"""Runs a traced function step by step, so that some steps can be done differently."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from metajax.episode import PyTree

# An equation of a jaxpr. Its fields and their types vary with the version of JAX.
Step: TypeAlias = Any
Rule = Callable[[Step, list[Any]], Sequence[Any] | None]

# A jitted function whose name starts so reaches a rule whole. Others are opened up.
WHOLE = "metajax_"
# The bodies of other steps, such as functions with their own derivative, must stay as written.
_CONTROL_FLOW = ("scan", "while", "cond", "checkpoint", "remat2")


def interpret(
    function: Any, inputs: Sequence[Any], visit: Callable[[Step, list[Any]], Sequence[Any]]
) -> list[Any]:
    """Run the traced `function`, where `visit(step, inputs)` gives each step's outputs."""
    jaxpr = getattr(function, "jaxpr", function)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for step in jaxpr.eqns:
        if step.primitive.name == "jit" and not step.params["name"].startswith(WHOLE):
            outputs: Sequence[Any] = interpret(step.params["jaxpr"], read(step.invars), visit)
        else:
            outputs = visit(step, read(step.invars))
        values.update(zip(step.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def bind(step: Step, inputs: Sequence[Any]) -> list[Any]:
    """Do `step` as it was written, on `inputs`."""
    with step.ctx.manager:
        outputs = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
    return list(outputs) if step.primitive.multiple_results else [outputs]


def all_steps(function: Any) -> Iterator[Step]:
    """The steps of a traced function, those inside other steps included."""
    for step in getattr(function, "jaxpr", function).eqns:
        yield step
        for body in jaxprs_in_params(step.params):
            yield from all_steps(body)


def has_effects(step: Step) -> bool:
    """Whether `step` does more than give its outputs. JAX also counts naming an axis of devices."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in step.effects)


def origin(step: Step) -> str:
    """The name, file and line of the function that a step with its own derivative calls."""
    body = step.params["call_jaxpr"]
    return str(getattr(body, "jaxpr", body).debug_info.func_src_info)


def rewrite(
    f: Callable[[], PyTree], rule: Rule, finish: Callable[[Any], Any] = lambda value: value
) -> PyTree:
    """`f()`, where `rule(step, inputs)` gives a step's outputs, or None to leave it as written.

    A rule may put work off, by giving stand-ins that `finish` turns into arrays.
    """

    def visit(step: Step, inputs: list[Any]) -> Sequence[Any]:
        outputs = rule(step, inputs)
        if outputs is not None:
            return outputs
        if step.primitive.name in _CONTROL_FLOW:
            step = step.replace(params={name: rewritten(p) for name, p in step.params.items()})
        return bind(step, [finish(value) for value in inputs])

    def run(function: Any, inputs: Sequence[Any]) -> list[Any]:
        return [finish(value) for value in interpret(function, inputs, visit)]

    def rewritten(body: Any) -> Any:
        if type(body) is tuple:
            return tuple(map(rewritten, body))
        jaxpr = getattr(body, "jaxpr", body)
        if not hasattr(jaxpr, "eqns"):
            return body
        new = jax.make_jaxpr(lambda *inputs: run(body, inputs))(*(v.aval for v in jaxpr.invars))
        # A body's callers would not know to pass it new constants.
        return body if new.consts else new if isinstance(body, ClosedJaxpr) else new.jaxpr

    leaves: list[Any] = []

    def arrays() -> list[jax.Array]:
        found, structure = jax.tree.flatten(f())
        leaves.extend([structure, *found])
        return [leaf for leaf in found if isinstance(leaf, jax.Array)]

    traced, (structure, *found) = jax.make_jaxpr(arrays)(), leaves
    if not all(isinstance(leaf, jax.Array | np.ndarray | numbers.Number) for leaf in found):
        # An object that is no pytree may hide arrays, which tracing cannot hand back.
        return f()
    results = iter(run(traced, []))
    return structure.unflatten([next(results) if isinstance(a, jax.Array) else a for a in found])
