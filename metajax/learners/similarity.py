"""Ways to score how alike embeddings are, with the weights that each of them learns."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from metajax import ops
from metajax.episode import Examples, PyTree
from metajax.errors import MetajaxError

PairDistance = Callable[[jax.Array, jax.Array], jax.Array]

# Bare cosines span too little for a softmax to be sure of anything.
_FIRST_SCALE = 10.0


class Similarity(NamedTuple):
    """`score(weights, points, centres)` is (points, centres), and higher for those more alike.

    Weights start at zero, so weight decay pulls towards the plain measure, not towards nothing.
    """

    weights: PyTree
    score: Callable[[PyTree, jax.Array, jax.Array], jax.Array]


def euclidean() -> Similarity:
    return Similarity(None, lambda _, points, centres: -ops.squared_distances(points, centres))


def scaled_cosine() -> Similarity:
    def score(weights: PyTree, points: jax.Array, centres: jax.Array) -> jax.Array:
        scale = _FIRST_SCALE * jnp.exp(weights["log_scale"])
        return scale * ops.cosine_similarities(points, centres)

    return Similarity({"log_scale": jnp.zeros((), jnp.float32)}, score)


def mahalanobis(features: int) -> Similarity:
    def score(weights: PyTree, points: jax.Array, centres: jax.Array) -> jax.Array:
        factor = jnp.eye(features, dtype=points.dtype) + weights["factor"]
        return -ops.mahalanobis_distances(points, centres, factor)

    return Similarity({"factor": jnp.zeros((features, features), jnp.float32)}, score)


def weighted_l1(features: int) -> Similarity:
    def score(weights: PyTree, points: jax.Array, centres: jax.Array) -> jax.Array:
        shares = (1 + weights["emphasis"]) * _FIRST_SCALE / features
        return -ops.weighted_l1_distances(points, centres, shares)

    return Similarity({"emphasis": jnp.zeros(features, jnp.float32)}, score)


def from_distance(distance: PairDistance) -> Similarity:
    def score(_: None, points: jax.Array, centres: jax.Array) -> jax.Array:
        distances = jax.vmap(jax.vmap(distance, (None, 0)), (0, None))(points, centres)
        if distances.ndim != 2:
            raise MetajaxError(
                f"The distance returned shape {distances.shape[2:]}. "
                "Make it take two embeddings and return one number."
            )
        return -distances

    return Similarity(None, score)


def keep_embeddings(params: PyTree, support: Examples, key: jax.Array | None = None) -> Examples:
    """The `adapt` of a learner that compares queries with each support example."""
    support.require_ways("This learner")
    return support
