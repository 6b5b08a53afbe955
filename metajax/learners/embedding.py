"""Learners that adapt on the embeddings of an encoder, and leave the encoder alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from metajax.episode import Examples, PyTree, map_inputs
from metajax.errors import MetajaxError
from metajax.learners.interface import Aux, Frozen, Learner
from metajax.learners.objectives import Metrics
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params, extend, separate


def on_embeddings(
    encoder: Model | nnx.Module, head: Learner, features: int | None = None
) -> Learner:
    """Put `encoder` in front of `head`, a learner whose inputs are flat embeddings.

    Training normalises a whole episode as one batch, and keeps running statistics. Everything
    else uses those, so an embedding depends on its input alone.

    Args:
        features: The size of an embedding, if `head` depends on it.
    """
    network = as_model(encoder)

    def embed(params: Params, x: PyTree) -> jax.Array:
        return flattened(network.run(separate(params)[0], x, normalization="stored")[0], features)

    def embedded(params: Params, episode: Any) -> Any:
        return map_inputs(lambda x, _: embed(params, x), episode)

    def of_head(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda params, *arguments: function(separate(params)[1], *arguments)

    frozen = Frozen(embed, of_head(head.score), of_head(head.adapt), of_head(head.predict))

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> PyTree:
        return frozen.adapt(params, embedded(params, support), key)

    def predict(params: Params, adapted: PyTree, x: PyTree) -> PyTree:
        return frozen.predict(params, adapted, embed(params, x))

    def loss(params: Params, episode: Any, key: jax.Array) -> tuple[jax.Array, Aux]:
        (own, added), states = separate(params), []

        def run(weights: PyTree, x: PyTree, mask: jax.Array | None) -> tuple[PyTree, PyTree]:
            at = Params(weights, own.state)
            return network.run(at, x, normalization="running", key=key, mask=mask)

        def embed_all(x: PyTree, mask: jax.Array | None) -> jax.Array:
            outputs, state = network.on_rows(run, own.weights, x, mask)
            states.append(jax.lax.stop_gradient(state))
            return flattened(outputs, features)

        value, aux = head.loss(added, map_inputs(embed_all, episode), jax.random.split(key)[1])
        state = extend(Params(None, states[0]), Params(None, aux.state)).state
        return value, Aux(aux.metrics, state)

    def score(params: Params, episode: Any, key: jax.Array | None = None) -> Metrics:
        return frozen.score(params, embedded(params, episode), key)

    def trace(params: Params, episode: Any, key: jax.Array | None = None) -> dict[str, jax.Array]:
        assert head.trace
        return head.trace(separate(params)[1], embedded(params, episode), key)

    return dataclasses.replace(
        head,
        init=lambda key: extend(network.initial, head.init(key)),
        adapt=adapt,
        predict=predict,
        loss=loss,
        score=score,
        frozen=frozen,
        trace=trace if head.trace else None,
        splits_rows=network.splits_rows,
    )


def flattened(outputs: jax.Array, features: int | None, option: str = "features") -> jax.Array:
    """An encoder's `outputs` as rows, which must have any number of `features` that is given."""
    rows = outputs.reshape(len(outputs), -1)
    if features not in (None, rows.shape[1]):
        raise MetajaxError(
            f"The encoder gives {rows.shape[1]} features, but the learner was built for "
            f"{features}. Pass {option}={rows.shape[1]}."
        )
    return rows


def count_features(
    encoder: Model | nnx.Module, features: int | None, learner: str, option: str = "features"
) -> int:
    """`features`, or else the size of an embedding that the encoder declares."""
    size = getattr(encoder, "output_size", None) if features is None else features
    if not isinstance(size, int) or size < 1:
        raise MetajaxError(
            f"{learner} needs the number of values in an embedding. Pass it as {option}=..."
        )
    return size
