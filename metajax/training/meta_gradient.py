"""The mean meta-gradient of a batch of tasks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import io_callback

from metajax.episode import PyTree, count_rows
from metajax.learners.interface import Aux, Learner
from metajax.models.model import Params
from metajax.models.split_rows import ROWS
from metajax.training.devices import AXIS, is_traced, on_one_device, replicate
from metajax.training.plan import (
    Plan,
    PlanChoice,
    across_lanes,
    choose_plan,
    compile_for,
    on_devices,
    task_indices,
)

TaskLoss = Callable[[Params, jax.Array], tuple[jax.Array, Aux]]


def meta_gradient(
    learner: Learner, plan: PlanChoice = "auto"
) -> Callable[[Params, PyTree, jax.Array], tuple[PyTree, Aux]]:
    """Make `fn(params, episodes, key) -> (grads, aux)`, one step of your own training loop.

    `episodes` has a leading task axis, and task `i` gets `jax.random.split(key, tasks)[i]`.
    `grads` is the mean over tasks of the gradient of `learner.loss`, shaped like
    `params.weights`. `aux` holds the mean metrics and the next state. The function compiles
    itself, and also works inside your own `jit`.
    """
    loss = jax.jit(learner.loss)

    @functools.lru_cache(maxsize=64)
    def prepare(structure: Any, shapes: tuple[Any, ...]) -> tuple[Plan, Any, Any]:
        params, episodes, key = jax.tree.unflatten(structure, shapes)
        tasks = count_rows(episodes)
        one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), episodes)
        chosen = choose_plan(plan, tasks, loss, params, one, key, splits_rows=learner.splits_rows)

        def gradient(params: Params, episodes: PyTree, key: jax.Array) -> tuple[PyTree, Aux]:
            inputs = (episodes, jax.random.split(key, tasks))

            def task_loss(params: Params, index: jax.Array) -> tuple[jax.Array, Aux]:
                return loss(params, *jax.tree.map(lambda a: a[index], inputs))

            return mean_gradient(task_loss, params, chosen, tasks)

        sharded = on_devices(gradient, chosen)
        return chosen, jax.jit(sharded), compile_for(sharded, chosen)

    def step(params: Params, episodes: PyTree, key: jax.Array) -> tuple[PyTree, Aux]:
        inputs = jax.tree.map(jnp.asarray, (params, episodes, key))
        leaves, structure = jax.tree.flatten(inputs)
        shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves)
        chosen, nested, outermost = prepare(structure, shapes)
        if chosen.devices == 1:
            return nested(*inputs)
        # A sum across CPU devices deadlocks once calls queue up, so never let them queue.
        if is_traced((inputs, jnp.zeros(()))):
            if jax.default_backend() == "cpu":
                # An ordered effect makes the caller's own compiled function wait for each call.
                io_callback(lambda: None, None, ordered=True)
            return nested(*inputs)
        return on_one_device(jax.block_until_ready(outermost(*replicate(inputs, chosen.devices))))

    return step


def mean_gradient(
    task_loss: TaskLoss, params: Params, plan: Plan, tasks: int
) -> tuple[PyTree, Aux]:
    """Average the gradient and `Aux` of `task_loss(params, index)`, inside `on_devices`."""

    def round_loss(weights: PyTree, indices: jax.Array) -> tuple[jax.Array, Aux]:
        lanes = functools.partial(task_loss, Params(weights, params.state))
        losses, aux = across_lanes(lanes, indices, tasks)
        metrics = {name: jnp.asarray(a, float) for name, a in aux.metrics.items()}
        shares = (indices < tasks) / (tasks * plan.split)

        def weigh(a: jax.Array) -> jax.Array:
            if not _is_averaged(a):
                return a[0]
            return jnp.sum(a * shares.astype(a.dtype).reshape(-1, *[1] * (a.ndim - 1)), 0)

        # Average the change of state, so that rounding cannot move a state that was left alone.
        change = jax.tree.map(
            lambda new, old: new - old if _is_averaged(old) else new, aux.state, params.state
        )
        return weigh(losses), jax.tree.map(weigh, Aux({**metrics, "loss": losses}, change))

    one_round = jax.jit(lambda indices: jax.grad(round_loss, has_aux=True)(params.weights, indices))

    def accumulate(total: PyTree, indices: jax.Array) -> tuple[PyTree, None]:
        latest = one_round(indices)
        return jax.tree.map(lambda a, b: a + b if _is_averaged(a) else b, total, latest), None

    rounds = task_indices(plan, tasks)
    if len(rounds) == 1:
        total = one_round(rounds[0])
    else:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_round, rounds[0]))
        total, _ = lax.scan(accumulate, zeros, rounds)
    if plan.devices > 1:
        total = jax.tree.map(lambda a: lax.psum(a, (AXIS, ROWS)) if _is_averaged(a) else a, total)
    grads, aux = total
    return grads, Aux(aux.metrics, jax.tree.map(_changed, params.state, aux.state))


def _is_averaged(a: jax.Array) -> bool:
    """Counters are the same for every task, so they are passed on and not averaged."""
    return bool(jnp.issubdtype(a.dtype, jnp.inexact))


def _changed(old: jax.Array, change: jax.Array) -> jax.Array:
    return (old + change).astype(old.dtype) if _is_averaged(old) else change
