"""A bidirectional LSTM over a set of rows, which shows each row the others."""

import jax
import jax.numpy as jnp
from jax import lax

from metajax import ops
from metajax.models.dense import Dense

_Carry = tuple[jax.Array, jax.Array]


def sweep(gates: Dense, x: jax.Array, mask: jax.Array, reverse: bool) -> jax.Array:
    """An LSTM's output at each row of `x`, passing over the rows that `mask` leaves out."""
    entry, feedback = jnp.split(gates.kernel, [x.shape[1]])

    def step(carry: _Carry, inputs: _Carry) -> tuple[_Carry, jax.Array]:
        entered, is_real = inputs
        new = ops.lstm_step(entered + carry[0] @ feedback, carry[1])
        return jax.tree.map(lambda a, b: jnp.where(is_real, a, b), new, carry), new[0]

    entered = x @ entry + gates.bias
    zeros = jnp.zeros(len(feedback), entered.dtype)
    return lax.scan(step, (zeros, zeros), (entered, mask), reverse=reverse)[1]
