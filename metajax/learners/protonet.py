"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Episode, Examples, PyTree, count_rows, join_rows, real_rows
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import default_loss, measure
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params


class Prototypes(NamedTuple):
    """Each class's mean embedding, and the number of examples behind it."""

    centres: jax.Array
    counts: jax.Array


def protonet(encoder: Model | nnx.Module) -> Learner:
    """Classify by squared Euclidean distance to each class's mean embedding.

    Training normalises the support and query sets as one batch, and keeps running statistics.
    `adapt` and `predict` use those, so a query's answer does not depend on the others. Tasks
    may have any number of ways.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
    """
    network = as_model(encoder)

    def summarize(embeddings: jax.Array, support: Examples) -> Prototypes:
        ways = support.require_ways("protonet")
        return Prototypes(*ops.prototypes(_flat(embeddings), support.y, ways, support.mask))

    def classify(prototypes: Prototypes, embeddings: jax.Array) -> jax.Array:
        logits = -ops.squared_distances(_flat(embeddings), prototypes.centres)
        return jnp.where(prototypes.counts > 0, logits, -jnp.inf)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Prototypes:
        support = support.with_safe_padding()
        return summarize(network.run(params, support.x, normalization="stored")[0], support)

    def predict(params: Params, adapted: Prototypes, x: PyTree) -> jax.Array:
        return classify(adapted, network.run(params, x, normalization="stored")[0])

    def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
        support, query = (examples.with_safe_padding() for examples in episode)
        is_padded = support.mask is not None or query.mask is not None
        embeddings, state = network.run(
            params,
            join_rows(support.x, query.x),
            normalization="running",
            key=key,
            mask=join_rows(real_rows(support), real_rows(query)) if is_padded else None,
        )
        of_support, of_query = jnp.split(embeddings, [count_rows(support.x)])
        metrics = measure(classify(summarize(of_support, support), of_query), query, default_loss)
        return metrics["loss"], Aux(metrics, jax.lax.stop_gradient(state))

    return Learner(lambda key: network.initial, adapt, predict, loss)


def _flat(embeddings: jax.Array) -> jax.Array:
    return embeddings.reshape(len(embeddings), -1)
