"""The layer that the pretrained text and image transformers share."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

# Compiled, this is traced once for each shape and not once for each layer.
_KERNEL = jax.jit(nnx.initializers.lecun_normal(), static_argnums=(1, 2))


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, kernel_init=_KERNEL, rngs=rngs)


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # Pretrained networks have a few huge activations, on which the fast variance cancels.
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query, self.key, self.value, self.out = (_linear(width, width, rngs) for _ in range(4))

    def __call__(self, x: jax.Array, context: jax.Array, bias: jax.Array | float = 0) -> jax.Array:
        """Each token of `x` reads `context`. `bias` broadcasts to (batch, heads, x, context)."""

        def by_head(a: jax.Array) -> jax.Array:
            return a.reshape(*a.shape[:2], self.heads, -1).swapaxes(1, 2)

        query, key, value = map(by_head, (self.query(x), self.key(context), self.value(context)))
        weights = jax.nn.softmax(query @ key.mT / math.sqrt(query.shape[-1]) + bias)
        return self.out((weights @ value).swapaxes(1, 2).reshape(x.shape))


class FeedForward(nnx.Module):
    def __init__(self, width: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.up = _linear(width, hidden, rngs)
        self.down = _linear(hidden, width, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        z = self.up(x)
        return self.down(0.5 * z * (1 + lax.erf(z / jnp.sqrt(2).astype(z.dtype))))
