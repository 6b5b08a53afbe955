"""The other ways that people reach a learner: their own loop, and their own model."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx

import metajax
from benchmarks.problem import run_laps
from metajax.runs.race import Job, Lap
from metajax.runs.workload import Workload
from metajax.runs.workloads import OUTER_RATE, Maml, fit_forever


def _conv4(
    workload: Maml, conv: Callable, norm: Callable, head: Callable, x: jax.Array
) -> jax.Array:
    for index in range(4):
        x = jax.nn.relu(norm(index)(conv(index)(x)))
        x = linen.max_pool(x, (2, 2), (2, 2)) if workload.pool else x
    return head(x.reshape(len(x), -1) if workload.pool else x.mean((1, 2)))


class NnxConv4(nnx.Module):
    """Conv-4 from stock layers, with their default biases."""

    def __init__(self, workload: Maml, rngs: nnx.Rngs) -> None:
        width, stride = workload.width, 1 if workload.pool else 2
        sizes = (workload.channels, width, width, width)
        self.workload = workload
        self.convs = nnx.List(
            [nnx.Conv(n, width, (3, 3), stride, padding=1, rngs=rngs) for n in sizes]
        )
        self.norms = nnx.List([nnx.BatchNorm(width, rngs=rngs) for _ in sizes])
        pixels = (workload.image_size // 16) ** 2 if workload.pool else 1
        self.head = nnx.Linear(width * pixels, workload.ways, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return _conv4(self.workload, self.convs.__getitem__, self.norms.__getitem__, self.head, x)


class LinenConv4(linen.Module):
    workload: Maml

    @linen.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        width, stride = self.workload.width, 1 if self.workload.pool else 2
        return _conv4(
            self.workload,
            lambda _: linen.Conv(width, (3, 3), stride, padding=1),
            lambda _: linen.BatchNorm(use_running_average=not train),
            linen.Dense(self.workload.ways),
            x,
        )


def _own_model(workload: Maml, library: str, lap: Lap) -> None:
    metajax.use_all_cores()
    if library == "nnx":
        model = metajax.from_nnx(NnxConv4(workload, nnx.Rngs(0)))
    else:
        module, side = LinenConv4(workload), workload.image_size
        variables = module.init(jax.random.key(0), jnp.zeros((1, side, side, workload.channels)))
        model = metajax.from_linen(module, variables)
    fit_forever(workload.learner_of(model), workload, "auto", lap)


def _own_loop(workload: Workload, is_plain: bool, lap: Lap) -> None:
    """One jitted update a call, which samples its episodes as `fit` does."""
    if not is_plain:
        metajax.use_all_cores()
    learner, sampler, adam = workload.learner(), workload.sampler(), optax.adam(OUTER_RATE)
    key, gradient = jax.random.key(0), metajax.meta_gradient(learner)
    params = learner.init(key)

    def by_vmap(params, episodes, key):
        each = jax.vmap(jax.grad(learner.loss, has_aux=True, allow_int=True), (None, 0, None))
        return jax.tree.map(lambda a: a.mean(0), each(params, episodes, key)[0].weights), None

    @jax.jit
    def step(weights, moments, key, sampler):
        key, sample_key, loss_key = jax.random.split(key, 3)
        episodes = jax.vmap(sampler)(jax.random.split(sample_key, workload.tasks))
        at = params._replace(weights=weights)
        grads, _ = (by_vmap if is_plain else gradient)(at, episodes, loss_key)
        updates, moments = adam.update(grads, moments)
        return optax.apply_updates(weights, updates), moments, key

    state = [params.weights, adam.init(params.weights), key]

    def update() -> None:
        state[:] = step(*state, sampler)

    run_laps(update, lambda: jax.block_until_ready(state), lap)


def jobs(workload: Workload) -> dict[str, Job]:
    found: dict[str, Job] = {
        "metajax, own loop": functools.partial(_own_loop, workload, False),
        "metajax, plain vmap": functools.partial(_own_loop, workload, True),
    }
    if isinstance(workload, Maml) and workload.image_size and workload.network == "conv4":
        for library in ("nnx", "linen"):
            found[f"metajax, {library} model"] = functools.partial(_own_model, workload, library)
    return found
