"""Long loops across CPU devices neither deadlock nor grow. Each needs a process of its own."""

import pytest
from helpers import python

PROGRAM = """
import sys, jax, optax, psutil
from flax import nnx
import metajax

jax.config.update("jax_num_cpu_devices", 2)
learner = metajax.maml(metajax.models.Conv4(1, 8, 5, pool=False, rngs=nnx.Rngs(0)))
sampler, adam, key = metajax.data.Glyphs(), optax.adam(1e-3), jax.random.key(0)
resident = []

def watch(step, metrics=None):
    if step >= 200:
        resident.append(psutil.Process().memory_info().rss / 1e6)

if sys.argv[1] == "fit":
    metajax.fit(learner, sampler, adam, 1000, 3, callback=watch, plan="sequential")
else:
    gradient = metajax.meta_gradient(learner, "sequential")
    sample = jax.jit(lambda key: jax.vmap(sampler)(jax.random.split(key, 3)))

    @jax.jit
    def apply(params, moments, grads, aux):
        updates, moments = adam.update(grads, moments)
        return metajax.Params(optax.apply_updates(params.weights, updates), aux.state), moments

    def update(params, moments, episodes, key):
        return apply(params, moments, *gradient(params, episodes, key))

    update = jax.jit(update) if sys.argv[1] == "jitted" else update
    params = learner.init(key)
    moments = adam.init(params.weights)
    for step in range(1000):
        key = jax.random.fold_in(key, step)
        params, moments = update(params, moments, sample(key), key)
        watch(step)
    jax.block_until_ready(params)
print(max(resident) - resident[0])
"""


@pytest.mark.parametrize("loop", ["fit", "eager", "jitted"])
def test_a_thousand_updates(loop):
    finished = python("-c", PROGRAM, loop)
    assert finished.returncode == 0, finished.stderr
    assert float(finished.stdout) < 50
