"""MAML for reinforcement learning (Finn et al., 2017), with ProMP's objectives."""

import functools
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax

from metajax import ops
from metajax.environment import Environment
from metajax.episode import PyTree, join_rows
from metajax.errors import MetajaxError, require_at_least, unknown_name
from metajax.gradients.inner_loop import Gradient, check_gradient, inner_loop
from metajax.gradients.optimizers import take_step
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics
from metajax.learners.rollouts import Categorical, Gaussian, Trajectories, advantages, roll_out
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params, extend, separate

Objective = Literal["lvc", "dice"]

_OBJECTIVES = {"lvc": ops.lvc_objective, "dice": ops.dice_objective}
_EPSILON = 1e-8


class Experience(NamedTuple):
    """Trajectories, and the advantage of each action in them."""

    trajectories: Trajectories
    advantages: jax.Array

    def standardised(self) -> jax.Array:
        """The advantages at unit scale, over the number of actions, so that a sum is a mean."""
        count = self.trajectories.running.sum()
        return self.advantages / (jnp.sqrt(jnp.sum(self.advantages**2) / count) + _EPSILON) / count


class Behaviour(NamedTuple):
    """The weights that gather experience, and the updates that have been made so far."""

    weights: PyTree
    updates: jax.Array


def maml_rl(
    policy: Model | nnx.Module,
    environment: Environment,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
    *,
    objective: Objective = "lvc",
    trajectories: int = 20,
    discount: float = 0.99,
    epochs: int = 1,
    clip: float = 0.3,
) -> Learner:
    """Learn a policy that a few policy-gradient steps fit to a new task.

    An episode is a task of `environment`. `adapt(params, task, key)` gives the adapted weights,
    and `predict` gives their mean actions, or logits, for observations. `score` gives "return_0"
    before adapting, "return_1" after a step, and so on. `trace` gives those trajectories.

    Args:
        policy: From observations to the means of Gaussian actions, whose deviations the learner
            adds and adapts, or to the logits of discrete ones.
        inner: The inner optimiser, by default SGD at 0.1.
        inner_steps: The steps that `loss` takes. It scores the policy after each.
        test_steps: The steps that `adapt` and `score` take, by default as many.
        objective: The inner one. Only "dice" has an unbiased Hessian, but "lvc" is less noisy.
        trajectories: How many are gathered for each step.
        epochs: The outer updates that share one batch of tasks and of trajectories.
        clip: How far from 1 those updates can gain by moving an action's probability ratio.
    """
    check_gradient(gradient)
    steps_at_test = inner_steps if test_steps is None else test_steps
    require_at_least(1, inner_steps=inner_steps, test_steps=steps_at_test, epochs=epochs)
    require_at_least(1, trajectories=trajectories, horizon=environment.horizon)
    if objective not in get_args(Objective):
        raise unknown_name("objective", objective, get_args(Objective))
    if not (0 <= discount <= 1 and clip > 0):
        raise MetajaxError(f"discount is from 0 to 1 and clip above 0, not {discount} and {clip}.")
    network, optimizer = as_model(policy), optax.sgd(0.1) if inner is None else inner

    def init(key: jax.Array) -> Params:
        spread = None if environment.discrete else jnp.zeros(environment.actions, jnp.float32)
        weights = extend(network.initial, Params(spread)).weights
        behaviour = Behaviour(weights, jnp.int32(0)) if epochs > 1 else None
        return extend(network.initial, Params(spread, behaviour))

    def act(state: PyTree, weights: PyTree, seen: jax.Array) -> Gaussian | Categorical:
        own, added = separate(Params(weights, state))
        outputs = network.run(own, seen, normalization="stored")[0]
        if outputs.shape != (len(seen), environment.actions):
            raise MetajaxError(
                f"The policy gives {outputs.shape[1:]} outputs for an observation, but the "
                f"environment has {environment.actions} actions. Build it with as many."
            )
        return Categorical(outputs) if environment.discrete else Gaussian(outputs, added.weights)

    def log_ratios(state: PyTree, weights: PyTree, seen: Experience) -> jax.Array:
        return seen.trajectories.log_ratios(functools.partial(act, state, weights))

    def inner_loss(state: PyTree, weights: PyTree, seen: Experience) -> jax.Array:
        return -_OBJECTIVES[objective](log_ratios(state, weights, seen), seen.standardised()).sum()

    def explore(params: Params, task: PyTree, key: jax.Array, steps: int) -> tuple[PyTree, PyTree]:
        """The weights after `steps` steps, and the experience before each and after the last."""

        def gather(weights: PyTree, key: jax.Array) -> Experience:
            actor = functools.partial(act, params.state, weights)
            gathered = roll_out(actor, environment, task, trajectories, key)
            return Experience(gathered, advantages(gathered, discount))

        def step(carry: PyTree, key: jax.Array) -> tuple[PyTree, Experience]:
            weights, moments = carry
            seen = gather(weights, key)
            loss = functools.partial(inner_loss, params.state, seen=seen)
            return take_step(optimizer, loss, weights, moments, jax.grad(loss)(weights)), seen

        start = (params.weights, optimizer.init(params.weights))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(steps + 1))
        (weights, _), before = lax.scan(step, start, keys[:-1])
        return weights, join_rows(
            before, jax.tree.map(lambda a: a[None], gather(weights, keys[-1]))
        )

    def adapt(params: Params, task: PyTree, key: jax.Array | None = None) -> PyTree:
        return explore(params, task, _or_zero(key), steps_at_test)[0]

    def predict(params: Params, adapted: PyTree, x: jax.Array) -> jax.Array:
        return act(params.state, adapted, x)[0]

    def loss(params: Params, task: PyTree, key: jax.Array) -> tuple[jax.Array, Aux]:
        (own, added), explorer = separate(params), lax.stop_gradient(params.weights)
        behaviour = added.state
        if behaviour is not None:
            is_new = behaviour.updates % epochs == 0
            explorer = jax.tree.map(
                functools.partial(jnp.where, is_new), explorer, behaviour.weights
            )
            behaviour = Behaviour(explorer, behaviour.updates + 1)
        experience = explore(Params(explorer, params.state), task, key, inner_steps)[1]

        def at(step: jax.Array) -> Experience:
            return jax.tree.map(lambda a: a[step], experience)

        def surrogate(weights: PyTree, step: jax.Array) -> jax.Array:
            seen = at(step)
            ratios = log_ratios(params.state, weights, seen)
            # In the rewards' own units, each step and task counts by what can be gained in it.
            return ops.clipped_surrogate(ratios, seen.advantages, clip).sum() / trajectories

        gains = inner_loop(
            lambda weights, step: inner_loss(params.state, weights, at(step)),
            params.weights,
            optimizer=optimizer,
            steps=inner_steps,
            gradient=gradient,
            observe=surrogate,
        )
        # The surrogate's own value is near zero, so it lends only its slope to the mean return.
        metrics = _returns(experience.trajectories)
        value = -(gains.mean() + experience.trajectories.rewards[1:].sum(1).mean())
        return value, Aux(metrics, extend(own, Params(None, behaviour)).state)

    def trace(params: Params, task: PyTree, key: jax.Array | None = None) -> dict[str, jax.Array]:
        return explore(params, task, _or_zero(key), steps_at_test)[1].trajectories._asdict()

    def score(params: Params, task: PyTree, key: jax.Array | None = None) -> Metrics:
        return _returns(Trajectories(**trace(params, task, key)))

    return Learner(
        init, adapt, predict, loss, score, metric="return_1", trace=trace, repeats=epochs
    )


def _returns(by_step: Trajectories) -> Metrics:
    return {f"return_{step}": a for step, a in enumerate(by_step.rewards.sum(1).mean(1))}


def _or_zero(key: jax.Array | None) -> jax.Array:
    return jax.random.key(0) if key is None else key
