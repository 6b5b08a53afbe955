"""What a learned optimiser does to each coordinate of a gradient."""

import math

import jax
import jax.numpy as jnp


def log_and_sign(x: jax.Array, digits: float = 10.0) -> jax.Array:
    """`x` as two numbers of about unit size, along a new first axis, whatever its magnitude.

    They are (log|x| / `digits`, sign x), or below a size of exp(-`digits`), (-1, x exp(`digits`)).
    """
    least = math.exp(-digits)
    return jnp.stack([jnp.log(jnp.maximum(jnp.abs(x), least)) / digits, jnp.clip(x / least, -1, 1)])
