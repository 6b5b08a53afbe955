"""The LSTM meta-learner and Meta Networks, which turn gradients into weights."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import (
    assert_close,
    assert_gradient_matches_differences,
    identity,
    noise_sampler,
    random_like,
)
from scipy.special import expit, softmax

import metajax
from metajax import models, ops
from metajax.learners.lstm_meta_learner import Rule, lstm_optimizer
from metajax.models.dense import Dense

KEY = jax.random.key(0)


def encoded(x, digits):
    if abs(x) > math.exp(-digits):
        return [math.log(abs(x)) / digits, np.sign(x)]
    return [-1, x * math.exp(digits)]


def test_log_and_sign_by_hand():
    x = jnp.array([1, -math.exp(5), math.exp(-10) / 2, 0])
    np.testing.assert_allclose(ops.log_and_sign(x), [[0, 0.5, -1, -1], [1, -1, 0.5, 0]], atol=1e-6)


def test_the_rule_is_the_papers_for_each_coordinate():
    shapes = Rule(Dense(*map(jnp.zeros, [(7, 12), 12])), Dense(*map(jnp.zeros, [(4, 2), 2])), None)
    rule = jax.device_get(random_like(shapes._replace(carry=jnp.zeros(2))))
    optimizer, start = lstm_optimizer(rule), np.float32([0.5, -1, 2])
    steps = [(np.float32([0.3, -1e-6, 0]), 2.0), (np.float32([-4, 0.1, 1]), 0.7)]
    weights, state = start, optimizer.init(start)
    for slopes, loss in steps:
        change, state = optimizer.update(slopes, state, weights, value=jnp.float32(loss))
        weights = weights + change

    for index, weight in enumerate(start):
        output, cell, gates = np.zeros(3), np.zeros(3), np.zeros(2)
        for slopes, loss in steps:
            seen = np.r_[encoded(loss, 10), encoded(slopes[index], 10), output]
            enter, forget, new, leave = np.split(seen @ rule.lstm.kernel + rule.lstm.bias, 4)
            cell = expit(forget + 1) * cell + expit(enter) * np.tanh(new)
            output = expit(leave) * np.tanh(cell)
            gates = np.r_[output, weight] @ rule.gates.kernel + rule.gates.bias + rule.carry * gates
            weight = expit(gates[0]) * weight - expit(gates[1]) * slopes[index]
        assert weights[index] == pytest.approx(weight, rel=1e-4)


def test_with_the_lstms_inputs_ignored_the_exact_gradient_matches_differences(float64, monkeypatch):
    # Those inputs count as constants, which finite differences cannot imitate.
    monkeypatch.setattr(ops, "log_and_sign", lambda x: jnp.ones((2, *x.shape)))
    model = models.MLP(4, (5,), 3, rngs=nnx.Rngs(0))
    learner = metajax.lstm_meta_learner(model, 0.3, 2, gradient="exact", units=3)
    assert_gradient_matches_differences(learner, noise_sampler(4)(KEY))


def test_a_meta_network_by_hand():
    learner = metajax.meta_net(identity(), ways=3, width=2, depth=0, units=3, features=4)
    params, (support, query) = learner.init(KEY), noise_sampler(4)(KEY)
    memory = jax.jit(learner.adapt)(params, support)
    net, (task,), support, x = jax.device_get((params.weights.added, memory.task, support, query.x))
    (classifier,), (keys,) = net.classifier, net.keys

    def generated(slope):
        hidden = seen = np.array(encoded(slope, 7))
        for layer in net.generator[:-1]:
            hidden = np.maximum(layer(hidden), 0)
        return 0.1 * (net.generator[-1](hidden)[0] - seen[1])

    errors = softmax(classifier(support.x), 1) - np.eye(3)[support.y]
    fast = np.vectorize(generated)(support.x[:, :, None] * errors[:, None])
    asked, stored = (ops.unit_length(keys(rows) + rows @ task) for rows in (x, support.x))
    mixed = np.einsum("qs,sio->qio", softmax(10 * asked @ stored.T, 1), fast)
    expected = classifier(x) + np.einsum("qi,qio->qo", x, mixed)
    assert np.abs(task).min() > 0
    assert_close(jax.jit(learner.predict)(params, memory, x), expected, 1e-4)
