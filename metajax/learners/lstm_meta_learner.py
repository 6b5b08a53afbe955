"""The LSTM meta-learner (Ravi and Larochelle, 2017)."""

import functools
import math
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax
from jax.flatten_util import ravel_pytree

from metajax import ops
from metajax.episode import PyTree
from metajax.errors import MetajaxError, require_at_least
from metajax.gradients.inner_loop import Gradient, check_gradient
from metajax.learners.adaptation import Adaptation, Options, Task
from metajax.learners.interface import Learner
from metajax.learners.maml import descend_by
from metajax.models.dense import Dense
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params

_FORGET_BIAS, _FIRST_WEIGHTS = 4.5, 0.01


class Rule(NamedTuple):
    """The weights that all coordinates share.

    Attributes:
        lstm: From the encoded loss and gradient, and its own last output, to the LSTM's gates.
        gates: From the LSTM's output and the weight, to the forget and the input gate.
        carry: How much of its last value each of those two keeps.
    """

    lstm: Dense
    gates: Dense
    carry: jax.Array


def lstm_meta_learner(
    model: Model | nnx.Module,
    rate: float = 0.01,
    inner_steps: int = 12,
    test_steps: int | None = None,
    gradient: Gradient = "first-order",
    units: int = 20,
    **options: Unpack[Options],
) -> Learner:
    """Learn initial weights, and an LSTM that then sets each one's step size and decay.

    A step is `weight = forget * weight - input * gradient`, the update of an LSTM's cell.

    Args:
        rate: The input gate at the start, when the rule is nearly SGD.
        gradient: With "first-order", as in the paper, the LSTM's inputs count as constants.
            "exact" differentiates the gradient that is stepped along too.
        units: The size of the LSTM, which runs once for every weight at every step.
        **options: `example_loss`, `transductive`, `adapt` and `batch_size`: see `Options`.
    """
    check_gradient(gradient)
    require_at_least(1, units=units)
    if not 0 < rate < 1:
        raise MetajaxError(f"A gate is between 0 and 1, so the rate cannot be {rate}. Change it.")
    network = as_model(model)
    adaptation = Adaptation("lstm_meta_learner", network, inner_steps, test_steps, **options)

    def descend(task: Task, steps: int) -> PyTree:
        return descend_by(lstm_optimizer(task.added.weights), gradient)(task, steps)

    def draw(key: jax.Array) -> Params:
        keys = jax.random.split(key, 3)
        small = jax.nn.initializers.uniform(2 * _FIRST_WEIGHTS)
        bias = jnp.array([_FORGET_BIAS, math.log(rate / (1 - rate))], jnp.float32)
        gates = Dense(small(keys[0], (units + 1, 2), jnp.float32) - _FIRST_WEIGHTS, bias)
        carry = small(keys[1], (2,), jnp.float32) - _FIRST_WEIGHTS
        return Params(Rule(Dense.draw(keys[2], 4 + units, 4 * units), gates, carry))

    return adaptation.learner(descend, draw)


def lstm_optimizer(rule: Rule) -> optax.GradientTransformationExtraArgs:
    """The learned rule as an Optax optimiser, whose `update` needs the weights and the `value`."""
    units = len(rule.gates.kernel) - 1

    # Coordinates lie along the last axis, so that each loop over them is long and vectorised.
    def init(weights: PyTree) -> tuple[jax.Array, ...]:
        flat = ravel_pytree(weights)[0]
        return tuple(jnp.zeros((rows, len(flat)), flat.dtype) for rows in (units, units, 2))

    # Computing the gates again is quicker than storing them for every weight at every step.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(flat: jax.Array, slope: jax.Array, value: jax.Array, state: Any) -> PyTree:
        output, cell, gates = state
        loss, seen = lax.stop_gradient((ops.log_and_sign(value), ops.log_and_sign(slope)))
        on_loss, on_rest = jnp.split(rule.lstm.kernel, [2])
        entered = on_rest.T @ jnp.concatenate([seen, output])
        output, cell = ops.lstm_step(entered + (loss @ on_loss + rule.lstm.bias)[:, None], cell, 0)
        gates = rule.carry[:, None] * gates + rule.gates.bias[:, None]
        gates += rule.gates.kernel[:-1].T @ output + rule.gates.kernel[-1][:, None] * flat
        decay, rate = jax.nn.sigmoid(-gates[0]), jax.nn.sigmoid(gates[1])
        return -decay * flat - rate * slope, (output, cell, gates)

    def update(
        grads: PyTree, state: Any, weights: PyTree = None, *, value: jax.Array, **_: Any
    ) -> tuple[PyTree, Any]:
        flat, unravel = ravel_pytree(weights)
        change, state = step(flat, ravel_pytree(grads)[0], value, state)
        return unravel(change), state

    return optax.GradientTransformationExtraArgs(init, update)
