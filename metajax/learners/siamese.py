"""Siamese networks (Koch, Zemel and Salakhutdinov, 2015)."""

import dataclasses
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Episode, Examples, Pairs, pooled, require_kind
from metajax.errors import unknown_name
from metajax.learners import similarity
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics, verification
from metajax.models.model import Model, Params
from metajax.ops.pairs import require_weight

Head = Literal["l1", "cosine"]

# These offsets put the first decisions between the similarities of like and unlike pairs.
_FIRST_OFFSET = {"l1": 5.0, "cosine": -5.0}


def siamese(
    encoder: Model | nnx.Module,
    head: Head = "l1",
    unlike_weight: float = 1.0,
    *,
    features: int | None = None,
) -> Learner:
    """Learn whether two inputs share a class, and classify by the most similar support example.

    It trains on `Pairs`, or on every pair within an `Episode`. `predict` gives each class's
    best log-odds of being the same.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        head: "l1" learns a weight for each feature's absolute difference. "cosine" learns a scale.
        unlike_weight: How much the unlike pairs together weigh in the loss, against the like.
            Raise it to classify among many ways, where most rivals are unlike.
        features: The size of an embedding. "l1" needs it of an encoder of your own.
    """
    if head not in get_args(Head):
        raise unknown_name("head", head, get_args(Head))
    require_weight(unlike_weight)
    if head == "l1":
        features = count_features(encoder, features, "The L1 head")
        measure = similarity.weighted_l1(features)
    else:
        measure = similarity.scaled_cosine()

    def init(key: jax.Array) -> Params:
        return Params({**measure.weights, "offset": jnp.zeros((), jnp.float32)})

    def log_odds(params: Params, first: jax.Array, second: jax.Array) -> jax.Array:
        offset = _FIRST_OFFSET[head] * (1 + params.weights["offset"])
        return measure.score(params.weights, first, second) + offset

    def predict(params: Params, adapted: Examples, x: jax.Array) -> jax.Array:
        ways = adapted.require_ways("siamese")
        return ops.class_maxima(log_odds(params, x, adapted.x), adapted.y, ways, adapted.mask)

    def verify(params: Params, episode: Episode | Pairs) -> Metrics:
        require_kind("siamese", episode, Episode, Pairs)
        if isinstance(episode, Pairs):
            one = jax.vmap(lambda first, second: log_odds(params, first[None], second[None])[0, 0])
            return verification(one(episode.first, episode.second), episode, unlike_weight)
        both = pooled(episode)
        masks = ops.pair_masks(both.y, both.mask)
        loss = ops.pair_loss(log_odds(params, both.x, both.x), *masks, unlike_weight)
        return classifier.score(params, episode) | {"loss": loss}

    def loss(params: Params, episode: Episode | Pairs, key: jax.Array) -> tuple[jax.Array, Aux]:
        metrics = verify(params, episode)
        return metrics["loss"], Aux(metrics, None)

    def score(params: Params, episode: Episode | Pairs, key: jax.Array | None = None) -> Metrics:
        return (verify if isinstance(episode, Pairs) else classifier.score)(params, episode)

    classifier = Learner(init, similarity.keep_embeddings, predict)
    return on_embeddings(encoder, dataclasses.replace(classifier, loss=loss, score=score), features)
