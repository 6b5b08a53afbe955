"""MAML as JAX tutorials write it: `vmap` over tasks, and `lax`'s own convolution."""

import functools

import jax
import numpy as np
import optax
from jax import lax

from benchmarks.problem import CHECKED_TASKS, Problem, run_laps, widened
from metajax import MetajaxError
from metajax.runs.race import Lap
from metajax.runs.workloads import INNER_RATE, OUTER_RATE, Maml

Arrays = list[jax.Array]


def _loss(workload: Maml, weights: Arrays, x: jax.Array, y: jax.Array) -> jax.Array:
    *body, head, bias = weights
    if workload.image_size is None:
        for kernel, offset in zip(body[::2], body[1::2], strict=True):
            x = jax.nn.relu(x @ kernel + offset)
        return ((x @ head + bias - y) ** 2).mean()
    strides, layout = (1, 1) if workload.pool else (2, 2), ("NHWC", "HWIO", "NHWC")
    for kernel, scale, offset in zip(body[::3], body[1::3], body[2::3], strict=True):
        z = lax.conv_general_dilated(x, kernel, strides, [(1, 1)] * 2, dimension_numbers=layout)
        x = jax.nn.relu(
            (z - z.mean((0, 1, 2))) * lax.rsqrt(z.var((0, 1, 2)) + 1e-5) * scale + offset
        )
        if workload.pool:
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    features = x.reshape(len(x), -1) if workload.pool else x.mean((1, 2))
    return optax.softmax_cross_entropy_with_integer_labels(features @ head + bias, y).mean()


def meta_gradient(workload: Maml, weights: Arrays, batch: Arrays) -> Arrays:
    def task_loss(weights: Arrays, task: Arrays) -> jax.Array:
        for _ in range(workload.inner_steps):
            grads = jax.grad(_loss, 1)(workload, weights, *task[:2])
            grads = grads if workload.gradient == "exact" else lax.stop_gradient(grads)
            weights = [w - INNER_RATE * g for w, g in zip(weights, grads, strict=True)]
        return _loss(workload, weights, *task[2:])

    return jax.grad(lambda weights: jax.vmap(task_loss, (None, 0))(weights, batch).mean())(weights)


def job(problem: Problem, lap: Lap) -> None:
    if problem.workload.network != "conv4":
        raise MetajaxError("The textbook peer has only Conv-4. Leave out --peer textbook-jax.")
    gradient = functools.partial(meta_gradient, problem.workload)
    with jax.enable_x64():
        checked = jax.tree.map(
            widened, (problem.weights, [a[:CHECKED_TASKS] for a in problem.batch])
        )
        problem.require_agreement("textbook JAX", jax.device_get(jax.jit(gradient)(*checked)))

    adam = optax.adam(OUTER_RATE)
    weights, batch = jax.device_put((problem.weights, problem.batch))
    state = (weights, adam.init(weights))

    @jax.jit
    def step(state: tuple[Arrays, optax.OptState], batch: Arrays) -> tuple[Arrays, optax.OptState]:
        updates, moments = adam.update(gradient(state[0], batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    def update() -> None:
        nonlocal state
        state = step(state, batch)

    run_laps(update, lambda: jax.block_until_ready(state), lap)
