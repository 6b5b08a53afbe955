import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from metajax import Episode, Examples, Model, Params


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def assert_close(actual, expected, tolerance):
    a, b = flat(actual), flat(expected)
    assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    np.testing.assert_array_equal(flat(actual), flat(expected))


def in_float64(tree):
    return jax.tree.map(lambda a: a.astype(jnp.float64) if a.dtype == jnp.float32 else a, tree)


def random_like(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: jnp.asarray(rng.standard_normal(a.shape), a.dtype), tree)


def noise_sampler(*shape, ways=3):
    """Episodes of two support and two query examples a class."""

    def sample(key):
        y = jnp.arange(2 * ways) % ways
        support, query = jax.random.normal(key, (2, 2 * ways, *shape))
        return Episode(Examples(support, y, ways=ways), Examples(query, y, ways=ways))

    return sample


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def identity():
    """An encoder whose embeddings are its inputs."""
    return Model({}, lambda params, x, **mode: x)


def assert_gradient_matches_differences(learner, episode):
    """Along one random direction, from a point near the initial weights. Needs float64."""
    key = jax.random.key(0)
    weights, state = in_float64(learner.init(key))
    episode, offset, direction = in_float64(episode), *(random_like(weights, s) for s in (1, 2))

    @jax.jit
    @jax.value_and_grad
    def loss(distance):
        moved = jax.tree.map(lambda w, a, b: w + 0.1 * a + distance * b, weights, offset, direction)
        return learner.loss(Params(moved, state), episode, key)[0]

    assert_close(loss(0.0)[1], (loss(1e-6)[0] - loss(-1e-6)[0]) / 2e-6, 1e-6)


def to_second_order(f, *arguments):
    """The value, the gradient, and a Hessian product by both forward and reverse mode."""
    direction = random_like(arguments)

    def scalar(arguments):
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(f(*arguments)))

    def everything(arguments):
        gradient, backward = jax.vjp(jax.grad(scalar), arguments)
        forward = jax.jvp(jax.grad(scalar), (arguments,), (direction,))[1]
        return f(*arguments), gradient, forward, backward(direction)

    return jax.jit(everything)(arguments)


def assert_same_to_second_order(tuned, textbook, *arguments):
    pairs = zip(
        to_second_order(tuned, *arguments), to_second_order(textbook, *arguments), strict=True
    )
    for actual, expected in pairs:
        assert_close(actual, expected, 1e-10)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape)) for shape in shapes]
