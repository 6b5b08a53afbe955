"""Fine-tunes a text encoder's last layers by supervised contrast (Khosla et al., 2020).

Each text is compared with the latest embedding of every other, and not only with its own batch.
What the earlier layers make of each token is computed once.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from metajax import ops
from metajax.data.packing import Packed, lengths_of, packed, packed_in_order
from metajax.episode import PyTree
from metajax.models.model import FlaxModel, Params
from metajax.ops.fast_path import fast_path

_LAYERS = 2
_EPOCHS, _MOST_STEPS, _TOKENS_A_STEP = 4, 240, 384
# Adam's rate is this over the encoder's width.
_RATE_BY_WIDTH = 0.19
_WARM_UP_SHARE, _COSINE_SCALE = 0.1, 20.0


def last_layers(params: Params) -> PyTree:
    return dict(sorted(params.weights["layers"].items())[-_LAYERS:])


def with_layers(params: Params, layers: PyTree) -> Params:
    return Params(params.weights | {"layers": params.weights["layers"] | layers}, params.state)


class Tuner:
    """Tunes copies of a `Bert` on subsets of the texts `tokens`, whose classes are `y`.

    Attributes:
        embeddings: The texts' embeddings before any tuning.
    """

    def __init__(self, model: FlaxModel, params: Params, tokens: np.ndarray, y: np.ndarray) -> None:
        self._model, self._params, self._tokens, self._y = model, params, tokens, y
        self._first = min(last_layers(params))
        lengths = lengths_of(tokens)
        self._starts = np.cumsum(lengths) - lengths
        self._states = np.zeros((lengths.sum(), model.output_size or 0), np.float32)

        @jax.jit
        def begin(params: Params, batch: Packed) -> jax.Array:
            return fast_path(lambda: model.restore(params).begin(*batch[:3], self._first))

        self._batches = list(packed(tokens))
        for batch in self._batches:
            is_real = batch.owners >= 0
            self._states[self._places(batch)[is_real]] = np.asarray(begin(params, batch))[is_real]
        self._finish_compiled = jax.jit(self._finish)
        self._step_compiled = jax.jit(self._step, donate_argnums=0)
        self.embeddings = self.embedded(last_layers(params))

    def embedded(self, layers: PyTree) -> np.ndarray:
        """Every text's embedding, with these last layers."""
        params, embeddings = with_layers(self._params, layers), self._states[: len(self._y)].copy()
        for batch in self._batches:
            rows = self._finish_compiled(params, self._states[self._places(batch)], batch)
            embeddings[batch.texts[batch.texts >= 0]] = np.asarray(rows)[batch.texts >= 0]
        return embeddings

    def tuned(self, members: np.ndarray, seed: int) -> PyTree:
        """The last layers after tuning on the texts that `members` lists."""
        rng = np.random.RandomState(seed)
        order = np.concatenate([rng.permutation(members) for _ in range(_EPOCHS)])
        batches = list(packed_in_order(self._tokens, order, _TOKENS_A_STEP))[:_MOST_STEPS]
        y = np.full(len(self._y), -1, np.int32)
        y[members] = self._y[members]
        layers = jax.tree.map(jnp.array, last_layers(self._params))
        carry = (layers, optax.scale_by_adam().init(layers), jnp.array(self.embeddings))
        for step, batch in enumerate(batches):
            share = (step + 0.5) / len(batches)
            rate = min(share / _WARM_UP_SHARE, 1) * (1 + np.cos(np.pi * share)) / 2
            rate *= _RATE_BY_WIDTH / self._states.shape[1]
            inputs = (self._states[self._places(batch)], batch, y, np.float32(rate))
            carry = self._step_compiled(carry, self._params, *inputs, np.int32(rng.randint(2**31)))
        return jax.block_until_ready(carry[0])

    def _places(self, batch: Packed) -> np.ndarray:
        """Where each token of `batch` is among the stored states."""
        return self._starts[batch.texts[np.maximum(batch.owners, 0)]] + batch.places

    def _finish(self, params: Params, states: Any, batch: Packed, key: Any = None) -> jax.Array:
        bert = self._model.restore(params)
        if key is not None:
            bert.train()

        def run() -> jax.Array:
            rngs = nnx.Rngs(0 if key is None else key)
            x = bert.dropout(states, rngs=rngs)
            return bert.finish(x, *batch[1:3], len(batch.texts), self._first, rngs)

        return ops.unit_length(fast_path(run))

    def _step(
        self, carry: Any, params: Params, states: Any, batch: Packed, y: Any, rate: Any, seed: Any
    ) -> Any:
        layers, moments, latest = carry
        finish = functools.partial(
            self._finish, states=states, batch=batch, key=jax.random.key(seed)
        )
        texts = jnp.where(batch.texts >= 0, batch.texts, len(y))
        is_other = (texts[:, None] != jnp.arange(len(y))) & (y >= 0)
        is_classmate = is_other & (y[batch.texts, None] == y) & (batch.texts >= 0)[:, None]
        counts = is_classmate.sum(1)

        def loss(layers: PyTree) -> tuple[jax.Array, jax.Array]:
            rows = finish(with_layers(params, layers))
            bank = latest.at[texts].set(rows, mode="drop")
            logs = jax.nn.log_softmax(_COSINE_SCALE * rows @ bank.T, where=is_other)
            means = jnp.sum(logs, 1, where=is_classmate) / jnp.maximum(counts, 1)
            return -means.sum() / jnp.maximum(jnp.sum(counts > 0), 1), bank

        grads, latest = jax.grad(loss, has_aux=True)(layers)
        updates, moments = optax.scale_by_adam().update(grads, moments)
        return optax.tree.add_scale(layers, -rate, updates), moments, latest
