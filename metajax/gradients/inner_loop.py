"""A few steps of gradient descent that can themselves be differentiated."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import optax
from jax import lax

from metajax.episode import PyTree, strongly_typed
from metajax.errors import MetajaxError, require_at_least, unknown_name
from metajax.gradients.hoisting import hoisted
from metajax.gradients.implicit import Implicit, as_minimum
from metajax.gradients.optimizers import take_step
from metajax.gradients.recomputation import activation_bytes, gradient_of, recomputing_gradient

Gradient = Literal["exact", "first-order"]

# Recomputing costs time, so a loop of the usual few steps keeps more.
_FEW_STEPS = 5
MOST_KEPT_BYTES, MOST_KEPT_BYTES_IN_FEW_STEPS = 2**24, 2**30


def check_gradient(gradient: str) -> None:
    """Refuse a name that is not a kind of meta-gradient."""
    if gradient not in get_args(Gradient):
        raise unknown_name("gradient", gradient, get_args(Gradient))


def inner_loop(
    loss: Callable[[PyTree, jax.Array], jax.Array],
    weights: PyTree,
    *,
    optimizer: optax.GradientTransformation,
    steps: int,
    gradient: Gradient | Implicit = "exact",
    observe: Callable[[PyTree, jax.Array], PyTree] | None = None,
    recompute: bool | None = None,
) -> PyTree:
    """Descend `loss(weights, step)` for `steps` steps and return the final weights.

    What `loss` computes without `weights` or `step` is computed once.

    Args:
        gradient: With "exact", derivatives of the result reach the initial weights and all that
            `loss` and `optimizer` close over, second-order terms included. With "first-order",
            each step's gradient counts as a constant. With `Implicit()`, the result counts as a
            minimum of `loss`, so derivatives reach only what that closes over.
        observe: Return instead `observe(weights, steps_taken)` after each step, stacked.
        recompute: Whether the meta-gradient recomputes each step's activations rather than keep
            them. It is the same either way. By default it keeps about 16 MiB of them at most, or
            1 GiB in a loop of up to 5 steps.

    >>> descend = lambda w: inner_loop(lambda w, _: w**2, w, optimizer=optax.sgd(0.25), steps=2)
    >>> float(jax.grad(descend)(1.0))
    0.25
    """
    if not isinstance(gradient, Implicit):
        check_gradient(gradient)
    elif observe:
        raise MetajaxError("An implicit gradient has no steps to observe. Use 'exact'.")
    require_at_least(1 if observe else 0, steps=steps)
    if steps == 0:
        return weights
    weights = strongly_typed(weights)
    like = (weights, jnp.int32(0))

    def is_too_much(traced: Any) -> bool:
        most = MOST_KEPT_BYTES_IN_FEW_STEPS if steps <= _FEW_STEPS else MOST_KEPT_BYTES
        is_large = steps > 1 and steps * activation_bytes(traced) > most
        return is_large if recompute is None else recompute

    inner_loss = hoisted(loss, *like)
    slope: Callable[..., PyTree] = gradient_of
    if gradient == "exact" and is_too_much(traced := jax.make_jaxpr(inner_loss)(*like)):
        slope = recomputing_gradient(traced)
    watch: Any = observe and hoisted(observe, *like)
    if watch and is_too_much(jax.make_jaxpr(watch)(*like)):
        watch = jax.checkpoint(watch, prevent_cse=False)

    def step(carry: tuple[PyTree, PyTree], index: jax.Array) -> tuple[Any, PyTree]:
        seen = (inner_loss, carry[0])
        loss, at = seen if gradient == "exact" else lax.stop_gradient(seen)
        carry = take_step(optimizer, lambda w: loss(w, index), *carry, slope(loss, at, index))
        return carry, watch and watch(carry[0], index + 1)

    if isinstance(gradient, Implicit):
        weights = lax.stop_gradient(weights)
    start = (weights, optimizer.init(weights))
    if steps == 1:
        # Under `vmap`, a scan would give each task a copy of the weights that they all start from.
        (weights, _), observed = step(start, jnp.int32(0))
        observed = jax.tree.map(lambda a: jnp.asarray(a)[None], observed)
    else:
        # A scan runs as fast as unrolled steps, and its compile time does not grow with them.
        (weights, _), observed = lax.scan(step, start, jnp.arange(steps, dtype=jnp.int32))
    if isinstance(gradient, Implicit):
        return as_minimum(gradient, steps - 1, inner_loss, lax.stop_gradient(weights))
    return observed if observe else weights
