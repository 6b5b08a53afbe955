"""From scores (queries, examples) for labelled examples to scores for their classes.

`mask` (examples,) marks the examples that count. A class with none scores minus infinity.
"""

import chex
import jax
import jax.numpy as jnp


def class_maxima(
    scores: jax.Array, labels: jax.Array, ways: int, mask: jax.Array | None = None
) -> jax.Array:
    """Each class's best score, as (queries, ways)."""
    chex.assert_rank([scores, labels], [2, 1])
    return jax.ops.segment_max(scores.T, _counted(labels, ways, mask), ways).T


def class_attention(
    scores: jax.Array, labels: jax.Array, ways: int, mask: jax.Array | None = None
) -> jax.Array:
    """The log of each class's share of a softmax over the examples, as (queries, ways)."""
    # Each class is summed about its own maximum, so a distant one does not underflow to zero.
    best = class_maxima(jax.lax.stop_gradient(scores), labels, ways, mask)
    members = jax.nn.one_hot(_counted(labels, ways, mask), ways, dtype=scores.dtype)
    relative = jnp.where(members.any(1), scores - best[:, labels], 0)
    sums = jnp.exp(relative) @ members
    return jax.nn.log_softmax(best + jnp.log(sums + ~members.any(0)))


def attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array | None = None
) -> jax.Array:
    """For each query, the mean of `values` weighted by a softmax of dot products with `keys`."""
    return jax.nn.softmax(queries @ keys.T, where=mask) @ values


def _counted(labels: jax.Array, ways: int, mask: jax.Array | None) -> jax.Array:
    return labels if mask is None else jnp.where(mask, labels, ways)
