"""Text encoders of the BERT family: BERT, DistilBERT, RoBERTa, XLM-RoBERTa and MPNet."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from metajax import ops
from metajax.errors import MetajaxError
from metajax.models.transformer import Attention, FeedForward, layer_norm

PADDING = -1
# Large enough to leave no weight after a softmax, and finite so that padding gives no NaN.
_APART = -1e9
_FARTHEST = 128


@dataclasses.dataclass(frozen=True)
class BertShape:
    """The sizes of a `Bert`, and how it makes one embedding of a text's tokens.

    Attributes:
        first_position: The row of the position table that a text's first token takes.
        token_types: The rows of the table of token types, of which only the first is used.
        distance_buckets: For MPNet, the number of learned attention biases.
    """

    vocabulary: int
    positions: int
    width: int
    hidden: int
    heads: int
    depth: int
    epsilon: float = 1e-12
    dropout: float = 0.1
    first_position: int = 0
    token_types: int = 0
    distance_buckets: int = 0
    pooling: Literal["mean", "first"] = "mean"
    unit_length: bool = False

    @property
    def most_tokens(self) -> int:
        return self.positions - self.first_position


class Bert(nnx.Module):
    """Embeds rows of token ids, each padded at its end with -1."""

    def __init__(self, shape: BertShape, *, rngs: nnx.Rngs) -> None:
        self.shape, self.output_size = shape, shape.width

        def table(rows: int, width: int = shape.width) -> nnx.Embed | None:
            return nnx.Embed(rows, width, rngs=rngs) if rows else None

        self.words = nnx.Embed(shape.vocabulary, shape.width, rngs=rngs)
        self.positions = nnx.Embed(shape.positions, shape.width, rngs=rngs)
        self.types = table(shape.token_types)
        self.distances = table(shape.distance_buckets, shape.heads)
        self.norm = layer_norm(shape.width, shape.epsilon, rngs)
        self.dropout = nnx.Dropout(shape.dropout)
        self.layers = nnx.List([_Layer(shape, rngs) for _ in range(shape.depth)])

    def __call__(self, tokens: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
        most = self.shape.most_tokens
        if tokens.ndim != 2 or tokens.shape[1] > most or tokens.dtype.kind != "i":
            raise MetajaxError(
                f"This text encoder takes rows of up to {most} token ids, but got {tokens.dtype} "
                f"of shape {tokens.shape}. Pass text through the encoder's preprocess first."
            )
        owners = jnp.where(tokens == PADDING, PADDING, jnp.arange(len(tokens))[:, None])
        places = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        x = self.begin(tokens, places, owners, rngs=rngs)
        return self.finish(x, places, owners, len(tokens), rngs=rngs)

    def begin(
        self,
        tokens: jax.Array,
        places: jax.Array,
        owners: jax.Array,
        layers: int = 0,
        rngs: nnx.Rngs | None = None,
    ) -> jax.Array:
        """Each token's state after the first `layers`. Texts may share a row, to save padding.

        `owners` gives each token's text, or -1, and `places` its place in that text.
        """
        # Calling an `Embed` would round float64 weights to the type that it was built with.
        x = self.words.embedding[jnp.maximum(tokens, 0)]
        x += self.positions.embedding[places + self.shape.first_position]
        x = x if self.types is None else x + self.types.embedding[0]
        return self._through(slice(layers), self.dropout(self.norm(x), rngs=rngs), owners, rngs)

    def finish(
        self,
        x: jax.Array,
        places: jax.Array,
        owners: jax.Array,
        texts: int,
        layers: int = 0,
        rngs: nnx.Rngs | None = None,
    ) -> jax.Array:
        """The embeddings of `texts` texts, from the states that `begin` gave after `layers`."""
        x = self._through(slice(layers, None), x, owners, rngs)
        counted = owners if self.shape.pooling == "mean" else jnp.where(places, PADDING, owners)
        members = jax.nn.one_hot(counted.ravel(), texts, dtype=x.dtype, axis=0)
        pooled = members @ x.reshape(-1, x.shape[-1]) / jnp.maximum(members.sum(1)[:, None], 1)
        return ops.unit_length(pooled) if self.shape.unit_length else pooled

    def _through(
        self, layers: slice, x: jax.Array, owners: jax.Array, rngs: nnx.Rngs | None
    ) -> jax.Array:
        bias = _APART * (owners[:, None, :, None] != owners[:, None, None]).astype(x.dtype)
        if self.distances is not None:
            buckets, at = _distance_buckets(self.shape.distance_buckets), jnp.arange(x.shape[1])
            offsets = jnp.clip(at - at[:, None], -_FARTHEST, _FARTHEST) + _FARTHEST
            bias += self.distances.embedding[jnp.asarray(buckets)[offsets]].transpose(2, 0, 1)
        for layer in list(self.layers)[layers]:
            x = layer(x, bias, rngs)
        return x


class _Layer(nnx.Module):
    def __init__(self, shape: BertShape, rngs: nnx.Rngs) -> None:
        self.attention = Attention(shape.width, shape.heads, rngs)
        self.attention_norm = layer_norm(shape.width, shape.epsilon, rngs)
        self.forward = FeedForward(shape.width, shape.hidden, rngs)
        self.forward_norm = layer_norm(shape.width, shape.epsilon, rngs)
        self.dropout = nnx.Dropout(shape.dropout)

    def __call__(self, x: jax.Array, bias: jax.Array, rngs: nnx.Rngs | None) -> jax.Array:
        x = self.attention_norm(x + self.dropout(self.attention(x, x, bias), rngs=rngs))
        return self.forward_norm(x + self.dropout(self.forward(x), rngs=rngs))


def _distance_buckets(buckets: int) -> np.ndarray:
    """Half of the buckets are for each direction: one a distance at first, then ever wider."""
    offset, near = np.arange(-_FARTHEST, _FARTHEST + 1), buckets // 4
    distance = np.abs(offset)
    growth = np.log(np.maximum(distance, near, dtype=np.float32) / near) / np.log(_FARTHEST / near)
    far = np.minimum(near + (growth * near).astype(int), 2 * near - 1)
    return np.where(distance < near, distance, far) + 2 * near * (offset > 0)
