"""The MAML paper's 2-D navigation: reach a goal that only the rewards reveal."""

import jax
import jax.numpy as jnp

from metajax.environment import Environment

_LONGEST_MOVE, _NEAR, _HORIZON = 0.1, 0.01, 100


def goals(key: jax.Array) -> jax.Array:
    """A sampler of tasks for `NAVIGATION`: a goal, uniform in [-0.5, 0.5]²."""
    return jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5)


def _step(
    goal: jax.Array, position: jax.Array, action: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    position += _LONGEST_MOVE * jnp.clip(action, -1, 1)
    return position, -jnp.linalg.norm(position - goal), (jnp.abs(position - goal) < _NEAR).all()


NAVIGATION = Environment(lambda goal, key: jnp.zeros_like(goal), _step, _HORIZON, actions=2)
