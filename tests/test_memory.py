"""Memory addressing, the Neural Turing Machine and MANN."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    assert_close,
    assert_gradient_matches_differences,
    identity,
    noise_sampler,
    random_like,
)
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import metajax
from metajax import Examples, MetajaxError, Stream, data, ops
from metajax.data.samplers import sample

KEY = jax.random.key(0)
# Three rows, stored as columns: (1, 0), (0, 2) and an empty one.
MEMORY = jnp.array([[1.0, 0, 0], [0, 2, 0]])


def small_mann(**options):
    sizes = {"ways": 3, "units": 8, "rows": 9, "width": 4, "heads": 2, "features": 4}
    return metajax.mann(identity(), **(sizes | options))


def test_content_addressing_is_a_softmax_of_cosines():
    weights = ops.content_weights(MEMORY, jnp.array([[3.0, 4]]), jnp.array([5.0]))
    assert_close(weights, np.exp([3, 4, 0]) / np.exp([3, 4, 0]).sum(), 1e-5)


def test_location_addressing():
    weights = ops.interpolate(jnp.array([[1.0, 0, 0, 0]]), jnp.eye(4)[3:], jnp.array([0.75]))
    assert weights.tolist() == [[0.75, 0, 0, 0.25]]
    onward = ops.shift_weights(weights, jnp.array([[0.0, 0, 1]]))
    assert onward.tolist() == [[0.25, 0.75, 0, 0]]
    assert_close(ops.sharpen(onward, jnp.array([2.0])), np.array([0.1, 0.9, 0, 0]), 1e-6)


@given(st.integers(0, 2**31), st.sampled_from([0, 1e-8, 1, 1e4]))
def test_addressing_gives_a_weighting_and_finite_gradients(seed, scale):
    rng = np.random.default_rng(seed)
    memory, keys = (scale * rng.standard_normal(shape) for shape in ((2, 5), (3, 2)))
    weights, grads = _address(memory, keys, rng.dirichlet([0.01] * 3, 3), 1 + 50 * rng.random(3))
    assert (weights >= 0).all() and np.allclose(weights.sum(1), 1)
    assert all(np.isfinite(grad).all() for grad in grads)


@jax.jit
def _address(*inputs):
    def address(memory, keys, shifts, powers):
        return ops.sharpen(
            ops.shift_weights(ops.content_weights(memory, keys, powers), shifts), powers
        )

    return address(*inputs), jax.grad(lambda inputs: address(*inputs)[0, 0])(inputs)


def test_erase_then_add_then_read():
    weights = jnp.array([[0.5, 1, 0]])
    written = ops.write_memory(MEMORY, weights, jnp.array([[1.0, 0.5]]), jnp.array([[4.0, 6]]))
    assert written.T.tolist() == [[2.5, 3], [4, 7], [0, 0]]
    assert ops.read_memory(written, jnp.array([[0.5, 0.5, 0]])).tolist() == [[3.25, 5]]


def test_least_used_access_clears_a_row_and_gates_between_it_and_the_last_read():
    usage, reads = jnp.array([3.0, 1, 2]), jnp.array([[1.0, 0, 0], [1, 0, 0]])
    add = jnp.array([[4.0, 8], [1, 1]])
    written, writes = ops.write_least_used(MEMORY, usage, reads, jnp.array([0.25, 0]), add)
    assert writes.tolist() == [[0.25, 0.75, 0], [0, 0, 1]]
    assert written.T.tolist() == [[2, 2], [3, 6], [1, 1]]


def test_recur_has_a_plain_scans_derivatives(float64):
    def step(products, state, x):
        state = jnp.tanh(x + products[1](jnp.sin(products[0](state))))
        return state, state**2

    def plain(step, kernels, state, x):
        products = [functools.partial(jnp.tensordot, b=kernel, axes=1) for kernel in kernels]
        return lax.scan(functools.partial(step, products), state, x)

    inputs = random_like(([np.ones((3, 2)), np.ones((2, 3))], np.ones(3), np.ones((2, 4, 3))))

    def derivatives(scan):
        def f(inputs):
            last, outputs = jax.vmap(lambda x: scan(step, *inputs[:2], x))(inputs[2])
            return last.sum() + outputs.sum()

        def norm(inputs):
            return optax.tree.norm(jax.grad(f)(inputs))

        return jax.jit(lambda a: (jax.jvp(jax.grad(f), (a,), (a,)), jax.grad(norm)(a)))(inputs)

    assert_close(derivatives(ops.recur), derivatives(plain), 1e-12)


@given(st.integers(0, 2**31))
def test_the_copy_task_repeats_its_vectors_after_the_delimiter(seed):
    stream = jax.device_get(sample(data.Copies(6, 1, 3), jax.random.key(seed)))
    (length,) = np.flatnonzero(stream.x[:, 3])
    assert 1 <= length <= 6 and not stream.x[length:, :3].any()
    assert np.flatnonzero(stream.scored).tolist() == list(range(length + 1, 2 * length + 1))
    np.testing.assert_array_equal(stream.y[stream.scored], stream.x[:length, :3])


def test_ntm_predicts_on_from_where_it_adapted():
    learner, stream = metajax.ntm(9, 8, 8, 9, 4), data.Copies(3)(KEY)
    params = learner.init(KEY)

    @jax.jit
    def in_two_parts():
        adapted = learner.adapt(params, Examples(stream.x[:4], None))
        return learner.predict(params, adapted, stream.x[4:])

    logits, score = in_two_parts(), jax.jit(learner.score)(params, stream)
    assert score["wrong_bits"] == np.sum((logits > 0) != stream.y[4:])
    assert_close(
        score["loss"], optax.sigmoid_binary_cross_entropy(logits, stream.y[4:]).mean(), 1e-5
    )


@pytest.mark.parametrize("labels", ["one-hot", "letters"])
def test_mann_sees_a_label_only_after_answering(labels):
    learner, stream = small_mann(labels=labels), data.shuffled(noise_sampler(4))(KEY)
    changed = dataclasses.replace(stream, y=stream.y.at[5].set((stream.y[5] + 1) % 3))
    trace = functools.partial(jax.jit(learner.trace), learner.init(KEY), key=KEY)
    before, after = trace(stream), trace(changed)
    assert (before["logits"] != after["logits"]).any(1).tolist() == [False] * 6 + [True] * 6
    assert (before["targets"].sum(1) == (5 if labels == "letters" else 1)).all()
    assert len(np.unique(before["targets"], axis=0)) == 3


def test_accuracy_is_counted_by_sight_within_each_part():
    learner = small_mann(addressing="none")
    # This network always answers class 1.
    params = jax.tree.map(jnp.zeros_like, learner.init(KEY))
    exit = params.weights.added.exit._replace(bias=jnp.array([0.0, 1, 0]))
    weights = params.weights._replace(added=params.weights.added._replace(exit=exit))
    y = jnp.array([1, 0, 1, 2, 1, 0, 0, 0, 0, 0, 0, 1])
    stream = Stream(jnp.ones((12, 4)), y, ways=3, parts=2)
    score = jax.jit(learner.score)(params._replace(weights=weights), stream)
    assert set(score) == {"loss", "accuracy", "sight_1", "sight_2"}
    assert_close(
        [score["sight_1"], score["sight_2"], score["accuracy"]], [2 / 5, 1 / 3, 1 / 3], 1e-6
    )


def test_parts_of_a_stream_share_no_memory():
    learner = small_mann()
    stream = data.shuffled(noise_sampler(4, ways=6), parts=2)(KEY)
    trace = functools.partial(jax.jit(learner.trace), learner.init(KEY))
    alone = Stream(stream.x[12:], stream.y[12:], ways=3)
    assert np.bincount(alone.y).tolist() == [4, 4, 4]
    assert_close(trace(stream)["logits"][12:], trace(alone)["logits"], 1e-5)


def test_adapt_writes_the_last_label():
    learner, x = small_mann(), jnp.ones((1, 4))
    adapt = functools.partial(jax.jit(learner.adapt), learner.init(KEY))
    first, second = (adapt(Examples(x, jnp.array([y]), ways=3)).state.memory for y in (0, 1))
    assert (first.contents != second.contents).any()


@pytest.mark.parametrize(
    ("learner", "sampler"),
    [
        (metajax.ntm(9, 8, 8, 9, 4, 2), data.Copies(3, 1)),
        (small_mann(matching_weight=1), data.shuffled(noise_sampler(4, ways=6), 2)),
    ],
)
def test_gradients_match_finite_differences(learner, sampler, float64):
    assert_gradient_matches_differences(learner, sampler(KEY))


def test_mistakes_are_named():
    with pytest.raises(MetajaxError, match="4 ways, but the labels name 3"):
        small_mann().adapt(small_mann().init(KEY), noise_sampler(4, ways=4)(KEY).support)
    with pytest.raises(MetajaxError, match="ntm takes Stream here, not Episode"):
        metajax.ntm(4, 3).score(None, noise_sampler(4)(KEY))
    with pytest.raises(MetajaxError, match="3 ways do not divide among 2 streams"):
        data.shuffled(noise_sampler(4), 2)(KEY)
    with pytest.raises(MetajaxError, match="10 heads need at least as many rows"):
        small_mann(heads=10)
