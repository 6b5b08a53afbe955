"""Learners whose support set describes each class, and holds no example of it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Captioned, Episode, Examples, PyTree, map_inputs, require_kind
from metajax.errors import MetajaxError, require_at_least
from metajax.learners.embedding import count_features, flattened
from metajax.learners.interface import Aux, Fixed, Frozen, Learner
from metajax.learners.objectives import Metrics
from metajax.models.dense import Dense
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params

Embed = Callable[[PyTree, jax.Array | None], jax.Array]


class Towers(NamedTuple):
    """The weights, or the state, of the two encoders, their linear maps, and what follows."""

    encoder: PyTree
    describer: PyTree
    maps: tuple[Dense, Dense | None] | None
    head: PyTree


def on_descriptions(
    encoders: tuple[Model | nnx.Module, Model | nnx.Module],
    head: Learner,
    dimensions: int | None,
    dropout: float = 0.0,
    sizes: Sequence[int] | None = None,
) -> Learner:
    """Map inputs and descriptions, each by its own encoder, into one space in which `head` works.

    An `Episode` has descriptions as its support set, and inputs as its queries.

    Args:
        encoders: That of the inputs, and that of the descriptions.
        dimensions: The size of the shared space. None makes it the describer's own.
        dropout: The share of the inputs' features to drop in training.
        sizes: The size of each encoder's output, if they do not declare it.
    """
    if not 0 <= dropout < 1:
        raise MetajaxError(f"dropout is a share from 0 up to 1, not {dropout}.")
    networks = [as_model(encoder) for encoder in encoders]
    given = zip(encoders, sizes or (None, None), strict=True)
    features = [count_features(*each, "Each of two encoders", "sizes") for each in given]
    size = features[1] if dimensions is None else dimensions
    require_at_least(1, dimensions=size)
    is_fixed = [not jax.tree.leaves(network.initial.weights) for network in networks]

    def init(key: jax.Array) -> Params:
        keys = jax.random.split(key, 3)
        first, second = (Dense.draw(keys[side], features[side], size) for side in (0, 1))
        parts = [network.initial for network in networks]
        parts += [Params((first, second if dimensions else None)), head.init(keys[2])]
        return Params(*(Towers(*each) for each in zip(*parts, strict=True)))

    def part(params: Params, index: int) -> Params:
        return Params(params.weights[index], params.state[index])

    def encode(
        params: Params, side: int, x: PyTree, mask: jax.Array | None, key: jax.Array | None
    ) -> tuple[jax.Array, PyTree]:
        network, (weights, state) = networks[side], part(params, side)
        key = None if is_fixed[side] else key

        def run(weights: PyTree, x: PyTree, mask: jax.Array | None) -> tuple[PyTree, PyTree]:
            mode: Any = "stored" if key is None else "running"
            return network.run(Params(weights, state), x, normalization=mode, key=key, mask=mask)

        outputs, state = network.on_rows(run, weights, x, mask)
        return flattened(outputs, features[side], "sizes"), jax.lax.stop_gradient(state)

    def project(params: Params, side: int, rows: jax.Array, key: jax.Array | None) -> jax.Array:
        if key is not None and dropout and side == 0:
            is_kept = jax.random.bernoulli(jax.random.fold_in(key, 0), 1 - dropout, rows.shape)
            rows = jnp.where(is_kept, rows / (1 - dropout), 0)
        linear = params.weights.maps[side]
        return rows if linear is None else ops.fast_path(lambda: linear(rows))

    def embedded(
        params: Params, episode: Any, key: jax.Array | None, is_ahead: bool = False
    ) -> tuple[Any, list[PyTree]]:
        require_kind("A learner of descriptions", episode, Episode, Captioned)
        states = list(params.state[:2])

        def embed(side: int) -> Embed:
            def rows(x: PyTree, mask: jax.Array | None) -> jax.Array:
                own_key = None if key is None else jax.random.fold_in(key, side)
                if not (is_ahead and is_fixed[side]):
                    x, states[side] = encode(params, side, x, mask, own_key)
                return project(params, side, x, own_key)

            return rows

        if isinstance(episode, Captioned):
            x, captions = embed(0)(episode.x, None), embed(1)(episode.captions, None)
            return Captioned(x, captions, episode.fits), states
        support, query = map_inputs(embed(1), episode.support), map_inputs(embed(0), episode.query)
        return Episode(support, query), states

    def of_head(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda params, *arguments: function(part(params, 3), *arguments)

    def encoded(side: int, params: Params, x: PyTree) -> jax.Array:
        return encode(params, side, x, None, None)[0]

    def embed(params: Params, x: PyTree) -> jax.Array:
        return project(params, 0, encoded(0, params, x), None)

    def describe(params: Params, descriptions: PyTree) -> jax.Array:
        return project(params, 1, encoded(1, params, descriptions), None)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> PyTree:
        return frozen.adapt(params, map_inputs(lambda x, _: describe(params, x), support), key)

    def predict(params: Params, adapted: PyTree, x: PyTree) -> PyTree:
        return frozen.predict(params, adapted, embed(params, x))

    def loss(
        params: Params, episode: Any, key: jax.Array, is_ahead: bool = False
    ) -> tuple[jax.Array, Aux]:
        rows, states = embedded(params, episode, key, is_ahead)
        value, aux = head.loss(part(params, 3), rows, jax.random.fold_in(key, 2))
        return value, Aux(aux.metrics, Towers(states[0], states[1], None, aux.state))

    def score(params: Params, episode: Any, key: jax.Array | None = None) -> Metrics:
        return frozen.score(params, embedded(params, episode, None)[0], key)

    first, second = (functools.partial(encoded, i) if is_fixed[i] else None for i in (0, 1))
    fixed = Fixed(first, second, functools.partial(loss, is_ahead=True)) if any(is_fixed) else None
    on_rows = (of_head(head.score), of_head(head.adapt), of_head(head.predict))
    frozen = Frozen(embed, *on_rows, describe, fixed)
    functions: dict[str, Any] = {"adapt": adapt, "predict": predict, "loss": loss, "score": score}
    splits_rows = networks[0].splits_rows
    return dataclasses.replace(head, init=init, frozen=frozen, splits_rows=splits_rows, **functions)
