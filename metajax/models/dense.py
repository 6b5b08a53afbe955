"""The affine map that learners add to a model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Dense(NamedTuple):
    """The weights of `x @ kernel + bias`."""

    kernel: jax.Array
    bias: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, inputs: int, outputs: int) -> "Dense":
        kernel = jax.nn.initializers.glorot_uniform()(key, (inputs, outputs), jnp.float32)
        return cls(kernel, jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.kernel + self.bias
