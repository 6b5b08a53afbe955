"""Objectives whose derivatives estimate those of an expected return.

Time runs along the first axis. `log_ratios` are each action's log-probability, less the constant
that it had when it was sampled. Each objective gives a term for each step, to be summed.
"""

import jax
import jax.numpy as jnp
from jax import lax


def rewards_to_go(rewards: jax.Array, discount: float = 1.0) -> jax.Array:
    """For each step, the discounted sum of the rewards from it on."""

    def step(later: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
        return reward + discount * later, reward + discount * later

    return lax.scan(step, jnp.zeros_like(rewards[0]), rewards, reverse=True)[1]


def lvc_objective(log_ratios: jax.Array, advantages: jax.Array) -> jax.Array:
    """Low-variance curvature (Rothfuss et al., 2019), whose Hessian has no term across steps."""
    return jnp.exp(log_ratios) * advantages


def dice_objective(log_ratios: jax.Array, advantages: jax.Array) -> jax.Array:
    """DiCE (Foerster et al., 2018), whose derivatives of every order are unbiased.

    Each reward is weighed by the ratios up to it. Summing that by parts admits a baseline.
    """
    so_far = jnp.cumsum(log_ratios, 0)
    return (jnp.exp(so_far) - jnp.exp(so_far - log_ratios)) * advantages


def clipped_surrogate(log_ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """PPO's objective (Schulman et al., 2017): no gain from a ratio beyond 1 ± `clip`."""
    ratios = jnp.exp(log_ratios)
    return jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - clip, 1 + clip) * advantages)
