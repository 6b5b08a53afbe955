"""Losses on the pairs and triplets of a labelled batch."""

import math

import chex
import jax
import jax.numpy as jnp

from metajax.errors import MetajaxError


def pair_masks(labels: jax.Array, mask: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """Which pairs (n, n) of two real examples share a label, and which do not."""
    chex.assert_rank(labels, 1)
    is_pair = ~jnp.eye(len(labels), dtype=bool)
    if mask is not None:
        is_pair &= mask[:, None] & mask
    is_same = labels[:, None] == labels
    return is_pair & is_same, is_pair & ~is_same


def require_weight(unlike_weight: float) -> None:
    """Refuse what `pair_loss` cannot take as its `unlike_weight`."""
    if not 0 < unlike_weight < math.inf:
        raise MetajaxError(f"unlike_weight must be a number above 0, not {unlike_weight}.")


def pair_loss(
    logits: jax.Array, same: jax.Array, different: jax.Array, unlike_weight: float = 1.0
) -> jax.Array:
    """Binary cross-entropy, in which the `different` pairs weigh `unlike_weight` times the `same`.

    Whatever the weight, the best `logits` are the log-odds for an even mix of the two.
    """
    shifted = logits - jnp.log(unlike_weight)
    like, unlike = (
        _mean(jax.nn.softplus(-shifted), same),
        _mean(jax.nn.softplus(shifted), different),
    )
    return (like + unlike_weight * unlike) / (1 + unlike_weight)


def contrastive_loss(logits: jax.Array, fits: jax.Array) -> jax.Array:
    """The mean cross-entropy of each row's choice of a column, and each column's of a row.

    The target is spread evenly over the pairs that `fits` marks, so a repeated caption is not
    counted as a rival of itself.
    """

    def along(axis: int) -> jax.Array:
        total = jnp.where(fits, -jax.nn.log_softmax(logits, axis), 0).sum(axis)
        return _mean(total / jnp.maximum(fits.sum(axis), 1), fits.any(axis))

    return (along(0) + along(1)) / 2


def semi_hard_negatives(distances: jax.Array, different: jax.Array) -> jax.Array:
    """For anchor `a` and positive `p`, the index of the nearest negative that is beyond `p`.

    Where no negative is that far from `a`, it is the farthest. All three arrays are (n, n).
    """
    to_negatives = jnp.where(different, jax.lax.stop_gradient(distances), jnp.inf)
    # Sorting once for each anchor avoids an array of all n³ triplets.
    order = jnp.argsort(to_negatives, axis=1)
    ranked = jnp.take_along_axis(to_negatives, order, 1)
    nearer = jax.vmap(lambda row, d: jnp.searchsorted(row, d, side="right"))(ranked, distances)
    last = jnp.maximum(different.sum(1, keepdims=True) - 1, 0)
    return jnp.take_along_axis(order, jnp.minimum(nearer, last), 1)


def triplet_loss(
    distances: jax.Array, labels: jax.Array, margin: float = 0.2, mask: jax.Array | None = None
) -> jax.Array:
    """The mean over anchors and positives of max(0, d(a, p) - d(a, n) + `margin`).

    `distances` is (n, n), and each negative is mined by `semi_hard_negatives`.
    """
    same, different = pair_masks(labels, mask)
    to_negative = jnp.take_along_axis(distances, semi_hard_negatives(distances, different), 1)
    losses = jnp.maximum(distances - to_negative + margin, 0)
    return _mean(losses, same & different.any(1, keepdims=True))


def _mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
