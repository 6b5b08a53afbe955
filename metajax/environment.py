"""Environments for reinforcement learning, as pure functions of a task."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from metajax.episode import PyTree


class Environment(NamedTuple):
    """A family of decision problems. A task, such as a goal, is any pytree that a sampler draws.

    Attributes:
        reset: `reset(task, key)` gives the first state, which is any pytree.
        step: `step(task, state, action, key)` gives `(state, reward, done)`.
        horizon: The most steps in a trajectory.
        actions: The numbers in an action, or if `discrete`, the actions to choose from.
        discrete: Whether an action is an integer, and not a vector.
        observe: `observe(state)` gives the array that the policy sees, by default the state.
    """

    reset: Callable[[PyTree, jax.Array], PyTree]
    step: Callable[[PyTree, PyTree, jax.Array, jax.Array], tuple[PyTree, jax.Array, jax.Array]]
    horizon: int
    actions: int
    discrete: bool = False
    observe: Callable[[PyTree], jax.Array] = lambda state: state
