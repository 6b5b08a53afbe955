"""A few steps of gradient descent that can themselves be differentiated."""

from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import optax
from jax import lax

from metajax.episode import PyTree
from metajax.errors import require_at_least, unknown_name

Gradient = Literal["exact", "first-order"]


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
    gradient: Gradient = "exact",
) -> PyTree:
    """Descend `loss(weights, step)` for `steps` steps and return the final weights.

    With "exact", derivatives of the result reach the initial weights and everything that `loss`
    closes over, second-order terms included. With "first-order", each step's gradient counts as
    a constant.

    >>> descend = lambda w: inner_loop(lambda w, _: w**2, w, optimizer=optax.sgd(0.25), steps=2)
    >>> float(jax.grad(descend)(1.0))
    0.25
    """
    check_gradient(gradient)
    require_at_least(0, steps=steps)

    def step(carry: tuple[PyTree, PyTree], index: jax.Array) -> tuple[tuple[PyTree, PyTree], None]:
        weights, moments = carry
        if gradient == "exact":
            grads = jax.grad(loss)(weights, index)
        else:
            # The inner stop spares tracing second derivatives; the outer one covers closures.
            grads = lax.stop_gradient(jax.grad(loss)(lax.stop_gradient(weights), index))
        updates, moments = optimizer.update(grads, moments, weights)
        return (optax.apply_updates(weights, updates), moments), None

    if steps == 0:
        return weights
    # A scan runs as fast as unrolled steps, and its compile time does not grow with them.
    carry = (weights, optimizer.init(weights))
    return lax.scan(step, carry, jnp.arange(steps), unroll=steps == 1)[0][0]
