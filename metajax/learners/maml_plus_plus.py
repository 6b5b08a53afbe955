"""MAML++ (Antoniou, Edwards and Storkey, 2019)."""

from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax

from metajax.episode import PyTree
from metajax.errors import require_at_least
from metajax.gradients.inner_loop import Gradient, inner_loop
from metajax.gradients.optimizers import learned_rates
from metajax.learners.adaptation import Adaptation, Judge, Options, Task
from metajax.learners.interface import Aux, Learner
from metajax.learners.maml import descend_by
from metajax.learners.objectives import Metrics
from metajax.models.filters import Filter, in_norm_layers, matching, only, replaced
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params

# What the earlier steps' losses keep of an equal share.
_LEAST_SHARE = 0.03


class Schedule(NamedTuple):
    """What MAML++ learns for each step, along the first axis of every array.

    Attributes:
        rates: A step size for each adapted array.
        norms: The norm layers' weights after each step. Before the first, they are the model's.
    """

    rates: PyTree
    norms: PyTree


def maml_plus_plus(
    model: Model | nnx.Module,
    rate: float = 0.01,
    inner_steps: int = 5,
    test_steps: int | None = None,
    *,
    anneal_updates: int = 5000,
    first_order_updates: int = 0,
    per_step: Filter | None = None,
    **options: Unpack[Options],
) -> Learner:
    """`maml` with a query loss after every step, and step sizes and norm layers for each.

    Args:
        rate: Where the learned step sizes start.
        test_steps: Steps past `inner_steps` repeat the last one's settings.
        anneal_updates: The outer updates over which the loss moves from all steps to the last.
        first_order_updates: How many outer updates to begin with first-order gradients.
        per_step: The weights that have a copy for each step and are not adapted. By default they
            are the scales and biases of the norm layers.
    """
    require_at_least(1, inner_steps=inner_steps, anneal_updates=anneal_updates)
    require_at_least(0, first_order_updates=first_order_updates)
    network = as_model(model)
    initial = network.initial.weights
    is_norm = in_norm_layers(initial) if per_step is None else matching(initial, per_step)

    def at_step(weights: PyTree, schedule: Schedule, step: jax.Array) -> PyTree:
        def pick(first: jax.Array, later: jax.Array) -> jax.Array:
            return jnp.concatenate([first[None], later])[jnp.minimum(step, inner_steps)]

        return replaced(weights, jax.tree.map(pick, only(weights, is_norm), schedule.norms))

    def optimizer(task: Task) -> optax.GradientTransformation:
        def rates_at(step: jax.Array) -> PyTree:
            place = jnp.minimum(step, inner_steps - 1)
            return jax.tree.map(lambda rates: jnp.asarray(rates)[place], task.added.weights.rates)

        return learned_rates(rates_at)

    def objective(task: Task, judge: Judge) -> tuple[jax.Array, Aux]:
        def each_step(gradient: Gradient) -> Metrics:
            return inner_loop(
                task.loss,
                task.start,
                optimizer=optimizer(task),
                steps=inner_steps,
                gradient=gradient,
                observe=judge,
            )

        updates = task.added.state
        if first_order_updates:
            branches = (lambda: each_step("first-order"), lambda: each_step("exact"))
            metrics = lax.cond(updates < first_order_updates, *branches)
        else:
            metrics = each_step("exact")
        losses = metrics["loss"]
        share = jnp.maximum(1 - updates / anneal_updates, _LEAST_SHARE) / inner_steps
        loss = losses[-1] + share * jnp.sum(losses[:-1] - losses[-1])
        return loss, Aux({name: values[-1] for name, values in metrics.items()}, updates + 1)

    adaptation = Adaptation(
        "maml_plus_plus",
        network,
        inner_steps,
        test_steps,
        per_step=is_norm,
        at_step=at_step,
        **options,
    )
    schedule = Schedule(
        jax.tree.map(lambda a: jnp.full(inner_steps, rate, a.dtype), adaptation.adapted(initial)),
        jax.tree.map(lambda a: jnp.stack([a] * inner_steps), only(initial, is_norm)),
    )
    return adaptation.learner(
        lambda task, steps: descend_by(optimizer(task), "exact")(task, steps),
        Params(schedule, jnp.int32(0)),
        objective,
    )
