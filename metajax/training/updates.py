"""Many outer updates, sampling included, in one compiled call."""

import ctypes
import functools
import platform
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from metajax.data.samplers import as_pytree
from metajax.episode import PyTree, Sampler
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics
from metajax.models.model import Params
from metajax.training.devices import on_one_device, replicate
from metajax.training.feed import Feed, task_keys
from metajax.training.meta_gradient import mean_gradient
from metajax.training.plan import PlanChoice, choose_plan, compile_for, on_devices

# Each call allocates its temporaries afresh, which costs a large model a fifth of one update.
# Longer calls would delay progress reports and Ctrl-C.
_SECONDS_A_CALL = 3.0
_MOST_UPDATES_A_CALL = 5000
# Across CPU devices, XLA holds up to a megabyte for each task until the call returns.
_MOST_TASKS_A_SHARED_CALL = 320


class TrainState(NamedTuple):
    params: Params
    moments: PyTree


class Updater:
    """Advances training by as many updates as take a few seconds.

    Every key derives from the step and the task, and one program runs any number of updates,
    so the weights do not depend on how updates fall into calls.
    """

    def __init__(
        self,
        learner: Learner,
        sampler: Sampler,
        optimizer: optax.GradientTransformation,
        params: Params,
        tasks: int,
        key: jax.Array,
        plan: PlanChoice,
    ) -> None:
        @jax.jit
        def task_loss(
            sampler: Sampler, key: jax.Array, params: Params, index: jax.Array
        ) -> tuple[jax.Array, Aux]:
            episode_key, loss_key = task_keys(key, index)
            return learner.loss(params, sampler(episode_key), loss_key)

        sampler = as_pytree(sampler)

        def key_at(key: jax.Array, step: jax.Array) -> jax.Array:
            return jax.random.fold_in(key, step // learner.repeats)

        self._feed = Feed(sampler, tasks, lambda step, i: task_keys(key_at(key, step), i)[0])
        example = (self._feed.like, key, params, np.int32(0))
        self.plan = choose_plan(plan, tasks, task_loss, *example, splits_rows=learner.splits_rows)
        names = {"loss", *jax.eval_shape(task_loss, *example)[1].metrics}

        def run(
            state: TrainState, sampler: Sampler, key: jax.Array, start: jax.Array, stop: jax.Array
        ) -> tuple[TrainState, Metrics, jax.Array]:
            def update(
                step: jax.Array, carry: tuple[TrainState, Metrics]
            ) -> tuple[TrainState, Metrics]:
                (params, moments), totals = carry
                loss = functools.partial(task_loss, sampler, key_at(key, step))
                grads, aux = mean_gradient(loss, params, self.plan, tasks)
                updates, moments = optimizer.update(grads, moments, params.weights)
                params = Params(optax.apply_updates(params.weights, updates), aux.state)
                return TrainState(params, moments), jax.tree.map(jnp.add, totals, aux.metrics)

            zeros = {name: jnp.zeros(()) for name in names}
            state, totals = lax.fori_loop(start, stop, update, (state, zeros))
            watched = jax.tree.leaves((state.params, totals["loss"]))
            is_finite = jnp.stack([jnp.isfinite(a).all() for a in watched]).all()
            return (
                state,
                {name: total / (stop - start) for name, total in totals.items()},
                is_finite,
            )

        self._run = compile_for(on_devices(run, self.plan), self.plan)
        self._compiled: Callable[..., PyTree] | None = None
        self._key = replicate(key, self.plan.devices)
        is_shared = self.plan.devices > 1 and jax.default_backend() == "cpu"
        self._most = _MOST_TASKS_A_SHARED_CALL // tasks if is_shared else _MOST_UPDATES_A_CALL
        self._count = 1

    def __call__(
        self, state: TrainState, step: int, limit: int
    ) -> tuple[TrainState, int, dict[str, float], bool]:
        """Go from `step` towards `limit`; return the state, step, mean metrics and finiteness."""
        sampler, end = self._feed.at(step, self.plan.devices)
        stop, started = min(limit, end, step + self._count), time.perf_counter()
        state = replicate(state, self.plan.devices)
        inputs = (state, sampler, self._key, np.int32(step), np.int32(stop))
        if self._compiled is None and not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            self._compiled = self._run.lower(*inputs).compile()
            _return_freed_memory()
        results = (self._compiled or self._run)(*inputs)
        state, metrics, is_finite = on_one_device(jax.block_until_ready(results))
        seconds = (time.perf_counter() - started) / (stop - step)
        self._count = max(1, min(self._most, round(_SECONDS_A_CALL / seconds)))
        return state, stop, {name: float(a) for name, a in metrics.items()}, bool(is_finite)


def _return_freed_memory() -> None:
    """Compiling frees hundreds of megabytes, which glibc would keep for the whole run."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
