"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Examples
from metajax.errors import unknown_name
from metajax.learners import similarity
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Learner
from metajax.models.model import Model, Params

Distance = Literal["euclidean", "cosine", "mahalanobis"]


class Prototypes(NamedTuple):
    """Each class's mean embedding, and the number of examples behind it."""

    centres: jax.Array
    counts: jax.Array


def protonet(
    encoder: Model | nnx.Module,
    distance: Distance | similarity.PairDistance = "euclidean",
    *,
    features: int | None = None,
) -> Learner:
    """Classify by the distance to each class's mean embedding, for any number of ways.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        distance: "euclidean" is squared; "cosine" has a learned scale; "mahalanobis" learns a
            full precision matrix, from the identity. Or pass `fn(query, prototype)`, which
            gives one number for two embeddings.
        features: The size of an embedding. "mahalanobis" needs it of an encoder of your own.
    """
    if callable(distance):
        measure = similarity.from_distance(distance)
    elif distance == "euclidean":
        measure = similarity.euclidean()
    elif distance == "cosine":
        measure = similarity.scaled_cosine()
    elif distance == "mahalanobis":
        features = count_features(encoder, features, "A Mahalanobis distance")
        measure = similarity.mahalanobis(features)
    else:
        raise unknown_name("distance", distance, get_args(Distance))

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Prototypes:
        ways = support.require_ways("protonet")
        return Prototypes(*ops.prototypes(support.x, support.y, ways, support.mask))

    def predict(params: Params, adapted: Prototypes, x: jax.Array) -> jax.Array:
        # An absent class's zeros could give the user's distance a derivative that is not finite.
        is_present = adapted.counts > 0
        centres = jnp.where(is_present[:, None], adapted.centres, 1)
        return jnp.where(is_present, measure.score(params.weights, x, centres), -jnp.inf)

    head = Learner(lambda key: Params(measure.weights), adapt, predict)
    return on_embeddings(encoder, head, features)
