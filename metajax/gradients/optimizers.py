"""Inner optimisers, made safe to differentiate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from metajax.episode import PyTree
from metajax.tracing import Step, rewrite


def take_step(
    optimizer: optax.GradientTransformation,
    loss: Callable[[PyTree], jax.Array],
    weights: PyTree,
    moments: PyTree,
    grads: PyTree,
) -> tuple[PyTree, PyTree]:
    """The next weights and optimiser state.

    Adam and its kin take the root of a squared gradient. Where that is zero, as for a dead unit,
    autodiff multiplies the root's infinite slope by zero. Here the slope is zero instead, which
    gives the true derivative and hides no other NaN.
    """

    def update() -> tuple[PyTree, PyTree]:
        # Polyak steps and line searches ask for these. Elsewhere they are never computed.
        extras = {"value": jax.checkpoint(loss)(weights), "grad": grads, "value_fn": loss}
        return optax.with_extra_args_support(optimizer).update(grads, moments, weights, **extras)

    updates, moments = rewrite(update, _flat_at_zero)
    return optax.apply_updates(weights, updates), moments


def learned_rates(rates_at: Callable[[jax.Array], PyTree]) -> optax.GradientTransformation:
    """SGD at `rates_at(step)`, which has a rate, or an array of them, for each weight."""

    def update(grads: PyTree, step: jax.Array, weights: PyTree = None) -> tuple[PyTree, jax.Array]:
        return jax.tree.map(lambda rate, g: -rate * g, rates_at(step), grads), step + 1

    return optax.GradientTransformation(lambda weights: jnp.int32(0), update)


def _flat_at_zero(step: Step, inputs: list[Any]) -> list[jax.Array] | None:
    if step.primitive is not lax.sqrt_p:
        return None
    is_zero = inputs[0] == 0
    return [jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, inputs[0])))]
