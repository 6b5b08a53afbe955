"""Triplet training with semi-hard mining (Schroff, Kalenichenko and Philbin, 2015)."""

import dataclasses

import jax
from flax import nnx

from metajax import ops
from metajax.episode import Episode, Examples, pooled
from metajax.errors import MetajaxError
from metajax.learners.embedding import on_embeddings
from metajax.learners.interface import Aux, Learner
from metajax.learners.similarity import keep_embeddings
from metajax.models.model import Model, Params


def triplet(encoder: Model | nnx.Module, margin: float = 0.2) -> Learner:
    """Draw each class together on the unit sphere, and classify by the nearest support example.

    Every two examples of a class in an episode are an anchor and a positive. `predict` gives
    minus each class's least squared distance, in margins.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        margin: How much farther than a positive its negative should be, in squared distance.
    """
    if not margin > 0:
        raise MetajaxError(f"The margin must be above 0, not {margin}.")

    def distances(points: jax.Array, others: jax.Array) -> jax.Array:
        return 2 - 2 * ops.cosine_similarities(points, others)

    def predict(params: Params, adapted: Examples, x: jax.Array) -> jax.Array:
        ways = adapted.require_ways("triplet")
        return ops.class_maxima(-distances(x, adapted.x) / margin, adapted.y, ways, adapted.mask)

    def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
        metrics, both = classifier.score(params, episode), pooled(episode)
        value = ops.triplet_loss(distances(both.x, both.x), both.y, margin, both.mask)
        return value, Aux(metrics | {"loss": value}, None)

    classifier = Learner(lambda key: Params(None), keep_embeddings, predict)
    return on_embeddings(encoder, dataclasses.replace(classifier, loss=loss))
