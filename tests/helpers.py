import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from metajax import Episode, Examples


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
