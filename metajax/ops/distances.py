"""Class prototypes, and distances between embeddings."""

import chex
import jax
import jax.numpy as jnp


def prototypes(
    embeddings: jax.Array, labels: jax.Array, ways: int, mask: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """The mean of each class's embeddings (ways, features), and its number of examples (ways,).

    A class with no example gets zeros.
    """
    chex.assert_rank([embeddings, labels], [2, 1])
    members = jax.nn.one_hot(labels, ways, dtype=embeddings.dtype, axis=0)
    members = members if mask is None else members * mask
    counts = members.sum(1)
    return members @ embeddings / jnp.maximum(counts, 1)[:, None], counts


def squared_distances(points: jax.Array, centres: jax.Array) -> jax.Array:
    """The squared Euclidean distance from each point (n, d) to each centre (m, d), as (n, m)."""
    chex.assert_rank([points, centres], 2)
    # Expanding the square makes this a matrix product, but it cancels far from the origin.
    origin = jax.lax.stop_gradient(centres.mean(0))
    points, centres = points - origin, centres - origin
    return (points**2).sum(1, keepdims=True) - 2 * points @ centres.T + (centres**2).sum(1)


def mahalanobis_distances(points: jax.Array, centres: jax.Array, factor: jax.Array) -> jax.Array:
    """Squared distances (n, m) under the precision matrix `factor @ factor.T`."""
    return squared_distances(points @ factor, centres @ factor)


def weighted_l1_distances(points: jax.Array, centres: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum over features of `weights` (d,) times the absolute difference, as (n, m)."""
    chex.assert_rank([points, centres, weights], [2, 2, 1])
    return jnp.abs(points[:, None] - centres) @ weights


def unit_length(x: jax.Array, epsilon: float = 1e-6) -> jax.Array:
    """Scale the last axis to length one. Vectors much shorter than `epsilon` stay short."""
    return x * jax.lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + epsilon**2)


def cosine_similarities(points: jax.Array, centres: jax.Array) -> jax.Array:
    """The cosine between each point (n, d) and each centre (m, d), as (n, m); 0 for a zero."""
    chex.assert_rank([points, centres], 2)
    return unit_length(points) @ unit_length(centres).T
