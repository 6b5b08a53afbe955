"""Recurrent steps."""

import jax
import jax.numpy as jnp


def lstm_step(gates: jax.Array, cell: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next output and cell of an LSTM.

    `gates` (..., 4 * units) holds the inputs of the input, forget, candidate and output gates.
    The forget gate has a fixed bias of 1, so that a new network remembers.
    """
    enter, forget, candidate, leave = jnp.split(gates, 4, -1)
    cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
    return jax.nn.sigmoid(leave) * jnp.tanh(cell), cell
