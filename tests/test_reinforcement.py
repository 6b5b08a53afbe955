"""Policy gradients, rollouts and MAML for reinforcement learning."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import assert_close, assert_identical, flat, in_float64, random_like

import metajax
from metajax import Environment, MetajaxError, data, models, ops
from metajax.learners.rollouts import Gaussian, advantages, roll_out

KEY = jax.random.key(0)

# An MDP of two states, two actions and three steps, in which each action is the next state.
REWARDS = np.array([[1.0, -2.0], [0.5, 3.0]])
ACTIONS = np.array(list(itertools.product((0, 1), repeat=3))).T
STATES = np.vstack([np.zeros(8, int), ACTIONS[:-1]])
LOGITS = np.array([0.3, -0.2, 0.1, 0.8])


def log_probabilities(logits):
    return jax.nn.log_softmax(logits.reshape(2, 2))[STATES, ACTIONS]


def expected_return(logits):
    return jnp.exp(log_probabilities(logits).sum(0)) @ REWARDS[STATES, ACTIONS].sum(0)


def derivatives(f):
    return jax.jit(lambda at: (jax.grad(f)(at), jax.hessian(f)(at)))(LOGITS)


def in_expectation(objective, baseline=0.0):
    sampled = log_probabilities(LOGITS)
    gains = ops.rewards_to_go(jnp.asarray(REWARDS[STATES, ACTIONS])) - baseline
    chances = jnp.exp(sampled.sum(0))
    return lambda logits: objective(log_probabilities(logits) - sampled, gains).sum(0) @ chances


@pytest.mark.parametrize("baseline", [0.0, np.array([5.0, -1.0])[STATES]])
def test_dice_has_the_exact_gradient_and_hessian(float64, baseline):
    estimated = derivatives(in_expectation(ops.dice_objective, baseline))
    assert_close(estimated, derivatives(expected_return), 1e-12)


def test_lvc_lacks_only_the_hessians_terms_across_steps(float64):
    gradient, hessian = derivatives(in_expectation(ops.lvc_objective))
    scores = jax.jacobian(log_probabilities)(LOGITS)
    weighed = (
        jnp.exp(log_probabilities(LOGITS).sum(0)) * REWARDS[STATES, ACTIONS][::-1].cumsum(0)[::-1]
    )
    across = np.einsum("tn,tni,tnj->ij", weighed, scores.cumsum(0) - scores, scores)
    assert np.abs(across).max() > 0.01
    assert_close((gradient, hessian + across + across.T), derivatives(expected_return), 1e-12)


def test_discounting_and_clipping_by_hand():
    np.testing.assert_allclose(ops.rewards_to_go(jnp.array([1.0, 2, 4]), 0.5), [3, 4, 4])
    ratios, gains = jnp.array([2, 2, 0.5, 0.5, 1.1]), jnp.array([1.0, -1, 1, -1, 1])
    clipped = ops.clipped_surrogate(jnp.log(ratios), gains, 0.2)
    np.testing.assert_allclose(clipped, [1.2, -2, 0.5, -0.8, 1.1], rtol=1e-6)


def test_navigation_clips_moves_and_ends_at_the_goal():
    def rightwards(seen):
        return Gaussian(jnp.zeros_like(seen).at[:, 0].set(5), jnp.full(2, -30.0))

    paths = roll_out(rightwards, data.NAVIGATION, jnp.array([0.4, 0]), 2, KEY)
    assert paths.running.shape == (100, 2) and paths.running.sum(0).tolist() == [4, 4]
    np.testing.assert_allclose(paths.rewards.sum(0), -(0.3 + 0.2 + 0.1), rtol=1e-5)
    assert np.isfinite(gains := advantages(paths, 0.99)).all() and not gains[4:].any()


BANDIT = Environment(
    reset=lambda best, key: jnp.ones(1),
    step=lambda best, state, action, key: (state, (action == best) * 1.0, False),
    horizon=3,
    actions=2,
    discrete=True,
)


def policy(inputs=1):
    return models.MLP(inputs, (4,), 2, rngs=nnx.Rngs(0))


def test_an_environment_of_ones_own_is_learned():
    learner = metajax.maml_rl(policy(), BANDIT, optax.sgd(0.3), trajectories=16, epochs=2)

    def arms(key):
        return jax.random.randint(key, (), 0, 2)

    params = metajax.fit(learner, arms, optax.adam(0.05), 80, tasks=8, plan="vmap").params
    report = metajax.evaluate(learner, params, arms, 200, plan="vmap")
    # No one policy can get more than half of the 3, and the untrained one adapts to less than 2.4.
    assert report.metric == "return_1" and report.value > 2.7
    assert report.metrics["return_0"] == pytest.approx(1.5, abs=0.3)


def test_the_meta_gradient_matches_differences_on_one_batch_of_trajectories(float64):
    learner = metajax.maml_rl(policy(), BANDIT, inner_steps=2, objective="dice", epochs=2, clip=9)
    start = in_float64(learner.init(KEY))
    loss = jax.jit(
        jax.value_and_grad(lambda w, s: learner.loss(metajax.Params(w, s), 0, KEY), has_aux=True)
    )
    (_, first), _ = loss(*start)
    direction = random_like(start.weights)

    def at(distance):
        moved = jax.tree.map(lambda w, d: w + distance * d, start.weights, direction)
        return loss(moved, first.state)

    (_, second), grads = at(0.05)
    assert_identical(second.metrics, first.metrics)
    slope = (at(0.05 + 1e-6)[0][0] - at(0.05 - 1e-6)[0][0]) / 2e-6
    assert flat(grads) @ flat(direction) == pytest.approx(float(slope), rel=1e-5)


def test_a_policy_with_the_wrong_outputs_is_refused():
    learner = metajax.maml_rl(policy(), BANDIT._replace(actions=3))
    with pytest.raises(MetajaxError, match="has 3 actions"):
        jax.eval_shape(learner.score, learner.init(KEY), 0)
