"""A small text encoder to train from scratch."""

import jax
import jax.numpy as jnp
from flax import nnx

from metajax.errors import MetajaxError

# The first ids of a vocabulary of whole words.
UNKNOWN, BLANK, FIRST_WORD = 0, 1, 2


class Words(nnx.Module):
    """Embeds rows of word ids, padded with -1, as a bag of words and a dense layer's view of it.

    Id 0 is an unknown word, which counts for nothing. Id 1 is a blank.

    Args:
        vocabulary: The number of ids.
        width: The size of a word's vector. The output is twice that.
        window: The dense layer also sees this many words on each side of the blank, in order.
        dropout: The share of words to drop in training.
    """

    def __init__(
        self,
        vocabulary: int,
        width: int = 64,
        window: int = 0,
        dropout: float = 0.1,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.window, self.output_size = window, 2 * width
        self.words = nnx.Embed(vocabulary, width, rngs=rngs)
        self.hidden = nnx.Linear((2 * window + 1) * width, 4 * width, rngs=rngs)
        self.output = nnx.Linear(4 * width, width, rngs=rngs)
        self.dropout = nnx.Dropout(dropout)

    def __call__(self, tokens: jax.Array, rngs: nnx.Rngs | None = None) -> jax.Array:
        if tokens.ndim != 2 or tokens.dtype.kind != "i":
            raise MetajaxError(
                f"Words takes rows of word ids, but got {tokens.dtype} of shape {tokens.shape}. "
                "Pass text through the data set's preprocess first."
            )
        table = self.words.embedding[...]
        counts = self.dropout((tokens >= FIRST_WORD).astype(table.dtype), rngs=rngs)
        vectors = table[jnp.maximum(tokens, 0)] * counts[..., None]
        bag = vectors.sum(1) * jax.lax.rsqrt(jnp.maximum(counts.sum(1, keepdims=True), 1))
        is_blank = tokens == BLANK
        offsets = jnp.array([i for i in range(-self.window, self.window + 1) if i], jnp.int32)
        places = is_blank.argmax(1, keepdims=True) + offsets
        picks = jax.nn.one_hot(places, tokens.shape[1], dtype=table.dtype)
        beside = (picks @ vectors) * is_blank.any(1)[:, None, None]
        seen = jnp.concatenate([bag, jax.lax.collapse(beside, 1)], 1)
        return jnp.concatenate([bag, self.output(jax.nn.relu(self.hidden(seen)))], 1)
