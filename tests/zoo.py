"""Models as users write them, none of which knows about metajax."""

import jax
import jax.numpy as jnp
from flax import linen, nnx

import metajax


class StockConv(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(2, 4, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs)
        self.head = nnx.Linear(4, 3, use_bias=False, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.norm(self.conv(x))), (2, 2), (2, 2))
        return self.head(x.mean((1, 2)))


class WithDropout(nnx.Module):
    def __init__(self, rngs):
        self.first, self.head = nnx.Linear(4, 16, rngs=rngs), nnx.Linear(16, 3, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(jnp.tanh(self.first(x))))


class Recurrent(nnx.Module):
    def __init__(self, rngs):
        self.rnn = nnx.RNN(nnx.GRUCell(4, 5, rngs=rngs))
        self.attention = nnx.MultiHeadAttention(1, 5, use_bias=False, decode=False, rngs=rngs)
        self.head = nnx.Linear(5, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(self.attention(self.rnn(x)).mean(1))


class LinenConv(linen.Module):
    rate: float = 0.0

    @linen.compact
    def __call__(self, x, train):
        x = linen.Conv(4, (3, 3), strides=2, use_bias=False)(x)
        x = linen.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        x = linen.Dropout(self.rate, deterministic=not train)(jnp.tanh(x))
        return linen.Dense(3, use_bias=False)(x.mean((1, 2)))


class LinenRecurrent(linen.Module):
    @linen.compact
    def __call__(self, x, *, deterministic=True):
        x = linen.RNN(linen.GRUCell(5))(x)
        attend = linen.MultiHeadDotProductAttention(1, use_bias=False, dropout_rate=0.1)
        return linen.Dense(3)(attend(x, deterministic=deterministic).mean(1))


def linen_model(module, *shape, **options):
    return metajax.from_linen(
        module, module.init(jax.random.key(0), jnp.ones((2, *shape)), **options)
    )


def plain_with_batch_norm():
    def apply(params, x, *, train, key, mask):
        z, rows = x @ params["first"], None if mask is None else mask[:, None]
        z = (z - z.mean(0, where=rows)) / jnp.sqrt(z.var(0, where=rows) + 1e-5)
        return jnp.tanh(z) @ params["head"]

    first, head = jax.random.normal(jax.random.key(0), (2, 4, 4))
    return metajax.Model({"first": first, "head": head[:, :3]}, apply)


class LinenPooled(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train)(linen.Conv(4, (3, 3))(x))
        return linen.Dense(3)(linen.max_pool(linen.relu(x), (2, 2), (2, 2)).mean((1, 2)))
