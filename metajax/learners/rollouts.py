"""Runs a policy in an environment, and judges its actions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from metajax import ops
from metajax.environment import Environment
from metajax.episode import PyTree
from metajax.errors import MetajaxError

_RIDGE = 1e-5


class Gaussian(NamedTuple):
    """A distribution over vectors of actions, for each row of `mean`."""

    mean: jax.Array
    log_deviation: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_deviation) * noise

    def log_probability(self, actions: jax.Array) -> jax.Array:
        """Up to a constant, which ratios do not need."""
        distances = (actions - self.mean) * jnp.exp(-self.log_deviation)
        return -jnp.sum(distances**2 / 2 + self.log_deviation, -1)


class Categorical(NamedTuple):
    """A distribution over discrete actions, for each row of `logits`."""

    logits: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        return jnp.argmax(self.logits + noise, -1)

    def log_probability(self, actions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(jax.nn.log_softmax(self.logits), actions[:, None], 1)[:, 0]


Policy = Callable[[jax.Array], Gaussian | Categorical]


class Trajectories(NamedTuple):
    """Arrays of (steps, trajectories, ...). `running` is false once a trajectory has ended."""

    observations: jax.Array
    actions: jax.Array
    log_probabilities: jax.Array
    rewards: jax.Array
    running: jax.Array

    def log_ratios(self, policy: Policy) -> jax.Array:
        """How much likelier `policy` finds each action than the one that took it did."""
        observations, actions = (lax.collapse(a, 0, 2) for a in self[:2])
        now = policy(observations).log_probability(actions).reshape(self.rewards.shape)
        return jnp.where(self.running, now - self.log_probabilities, 0)


def roll_out(
    policy: Policy, environment: Environment, task: PyTree, count: int, key: jax.Array
) -> Trajectories:
    """`count` trajectories of `task`, side by side in one compiled loop."""
    reset_key, noise_key, step_key = jax.random.split(key, 3)
    first = jax.vmap(environment.reset, (None, 0))(task, jax.random.split(reset_key, count))
    draw = jax.random.gumbel if environment.discrete else jax.random.normal
    noises = draw(noise_key, (environment.horizon, count, environment.actions))

    def step(carry: PyTree, inputs: PyTree) -> tuple[PyTree, Trajectories]:
        (states, running), (noise, keys) = carry, inputs
        seen = jax.vmap(environment.observe)(states)
        choice = policy(seen)
        actions = choice.sample(noise)
        moved, rewards, done = jax.vmap(environment.step, (None, 0, 0, 0))(
            task, states, actions, keys
        )
        if rewards.shape != (count,) or jnp.shape(done) != (count,):
            raise MetajaxError("An environment's step must return one reward and one done flag.")
        rewards = jnp.where(running, rewards, 0).astype(noise.dtype)
        record = Trajectories(seen, actions, choice.log_probability(actions), rewards, running)
        # What follows the end may be anything, even NaN, so an ended trajectory stays put.
        running &= ~done.astype(bool)
        states = jax.tree.map(lambda new, old: jnp.where(running, new.T, old.T).T, moved, states)
        return (states, running), record

    keys = jax.random.split(step_key, (environment.horizon, count))
    return lax.scan(step, (first, jnp.ones(count, bool)), (noises, keys))[1]


def advantages(trajectories: Trajectories, discount: float) -> jax.Array:
    """The rewards to go, less a baseline fitted to them; zero after the end.

    The baseline is linear in the observation, its square and a cubic in time (Duan et al., 2016).
    """
    returns = ops.rewards_to_go(trajectories.rewards, discount).ravel()
    (steps, count), running = trajectories.rewards.shape, trajectories.running.ravel()
    seen = trajectories.observations.reshape(len(returns), -1).astype(returns.dtype)
    time = jnp.repeat(jnp.linspace(-1, 1, steps, dtype=returns.dtype), count)[:, None]
    features = jnp.concatenate([seen, seen**2, time ** jnp.arange(4)], 1) * running[:, None]
    features = ops.unit_length(features.T)
    gram = features @ features.T + _RIDGE * jnp.eye(len(features), dtype=returns.dtype)
    # Products with a vector would pass for a recurrence, whose plan spills these out of cache.
    slopes = jax.scipy.linalg.solve(gram, (features * returns).sum(1), assume_a="pos")
    return (returns - (slopes[:, None] * features).sum(0)).reshape(steps, count)
