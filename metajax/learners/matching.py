"""Matching networks (Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra, 2016)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from metajax import ops
from metajax.episode import Examples, real_rows
from metajax.errors import require_at_least
from metajax.learners.context import sweep
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Learner
from metajax.learners.similarity import scaled_cosine
from metajax.models.dense import Dense
from metajax.models.model import Model, Params

_Carry = tuple[jax.Array, jax.Array]


class Context(NamedTuple):
    """The gates of the full-context LSTMs: two over the support set, and one for a query."""

    forward: Dense
    backward: Dense
    query: Dense


def matching_net(
    encoder: Model | nnx.Module,
    full_context: bool = False,
    read_steps: int = 3,
    *,
    features: int | None = None,
) -> Learner:
    """Classify by attention over the support examples, with a learned scale on the cosines.

    `predict` gives log-probabilities, for any number of ways.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        full_context: Refine the support embeddings by a bidirectional LSTM over them, and each
            query's by an LSTM that attends to them.
        read_steps: How often that second LSTM attends.
        features: The size of an embedding. `full_context` needs it of an encoder of your own.
    """
    require_at_least(1, read_steps=read_steps)
    cosine = scaled_cosine()
    size = count_features(encoder, features, "Full context") if full_context else features

    def init(key: jax.Array) -> Params:
        context = None
        if full_context and size:
            sources = zip(jax.random.split(key, 3), (2, 2, 3), strict=True)
            context = Context(*(Dense.draw(key, n * size, 4 * size) for key, n in sources))
        return Params({**cosine.weights, "context": context})

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Examples:
        support.require_ways("matching_net")
        return _in_context(params.weights["context"], support) if full_context else support

    def predict(params: Params, adapted: Examples, x: jax.Array) -> jax.Array:
        if full_context:
            x = _attending(params.weights["context"].query, adapted, x, read_steps)
        scores = cosine.score(params.weights, x, adapted.x)
        ways = adapted.require_ways("matching_net")
        return ops.class_attention(scores, adapted.y, ways, adapted.mask)

    return on_embeddings(encoder, Learner(init, adapt, predict), size)


def _in_context(context: Context, support: Examples) -> Examples:
    # An LSTM needs an order. One that the embeddings decide leaks no label, and needs no key.
    order = jnp.argsort(support.x @ jnp.sin(jnp.arange(1, support.x.shape[1] + 1)))
    x, y, mask = (a[order] for a in (support.x, support.y, real_rows(support)))

    x = x + sweep(context.forward, x, mask, False) + sweep(context.backward, x, mask, True)
    return dataclasses.replace(support, x=x, y=y, mask=mask)


def _attending(gates: Dense, support: Examples, x: jax.Array, steps: int) -> jax.Array:
    entry, feedback = jnp.split(gates.kernel, [x.shape[1]])
    entered = x @ entry + gates.bias

    def step(carry: _Carry, _: None) -> tuple[_Carry, None]:
        refined, cell = carry
        read = ops.attend(refined, support.x, support.x, support.mask)
        output, cell = ops.lstm_step(entered + jnp.concatenate([refined, read], 1) @ feedback, cell)
        return (x + output, cell), None

    start = x.astype(entered.dtype)
    return lax.scan(step, (start, jnp.zeros_like(start)), length=steps)[0][0]
