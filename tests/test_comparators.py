"""ARC's glimpses, and its comparisons."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_close, assert_gradient_matches_differences, noise_sampler
from hypothesis import given
from hypothesis import strategies as st

import metajax
from metajax import Episode, Examples, MetajaxError, Pairs, data, models, ops

KEY = jax.random.key(0)


def small_arc(**options):
    pixels = models.ConvMaps(1, (), 6, rngs=nnx.Rngs(0))
    return metajax.arc(pixels, glimpses=2, glimpse_size=2, units=5, **options)


def test_cauchy_filters_by_hand():
    # At half zoom the kernel is 1 / (1 + d²), and two points lie 1.25 apart about the centre.
    density = 1 / (1 + (np.arange(5) - np.array([[1.375], [2.625]])) ** 2)
    expected = density / density.sum(1, keepdims=True)
    np.testing.assert_allclose(ops.cauchy_filters(0.0, 0.5, 5, 2), expected, rtol=1e-3)


@given(st.tuples(*[st.floats(-1, 1)] * 3), st.sampled_from([1, 4]))
def test_a_glimpse_is_the_image_between_two_filter_banks(window, channels):
    image = np.random.default_rng(0).random((5, 7, channels), np.float32)
    x, y, zoom = window
    down, across = ops.cauchy_filters(y, zoom, 5, 3), ops.cauchy_filters(x, zoom, 7, 3)
    expected = np.stack([down @ plane @ across.T for plane in image.transpose(2, 0, 1)], -1)
    assert_close(ops.glimpse(image, jnp.array(window), 3), expected, 1e-5)


def test_glimpses_alternate_and_a_class_scores_as_its_pair():
    learner = small_arc()
    params, (a, b, c) = learner.init(KEY), jax.random.normal(KEY, (3, 6, 6, 1))
    pairs = Pairs(jnp.stack([a, a]), jnp.stack([b, c]), jnp.array([True, False]))
    logits = jax.jit(learner.trace)(params, pairs, KEY)["logits"]
    assert logits[0, 0] == pytest.approx(logits[1, 0]) and abs(logits[0, 1] - logits[1, 1]) > 1e-4
    adapted = learner.adapt(params, Examples(pairs.second, jnp.arange(2), ways=2))
    assert_close(jax.jit(learner.predict)(params, adapted, a[None]), logits[:, -1], 1e-5)


def test_the_full_context_head_sees_rivals_but_not_their_order():
    learner = small_arc(context_units=3)
    params, x = learner.init(KEY), jax.random.normal(KEY, (5, 6, 6, 1))

    @jax.jit
    def scores(rows, labels):
        adapted = learner.adapt(params, Examples(x[rows], labels, ways=3))
        return learner.predict(params, adapted, x[4:])[0]

    plain, order = scores(np.arange(3), np.arange(3)), np.array([2, 0, 1])
    assert_close(scores(order, order), plain, 1e-5)
    assert abs(scores(np.array([0, 1, 3]), np.arange(3))[0] - plain[0]) > 1e-6


def test_the_gradient_matches_differences(float64):
    assert_gradient_matches_differences(small_arc(context_units=3), noise_sampler(6, 6, 1)(KEY))


def test_half_of_all_pairs_are_alike():
    y = jnp.arange(8) % 4
    examples = Examples(y[:, None], y, ways=4)
    pairs = jax.jit(data.paired(lambda key: Episode(examples, examples)).__call__)(KEY)
    assert pairs.same.sum() == 8 and len(pairs.same) == 16
    np.testing.assert_array_equal(pairs.same, (pairs.first == pairs.second)[:, 0])


def test_an_encoder_without_maps_is_refused():
    with pytest.raises(MetajaxError, match="ConvMaps"):
        metajax.arc(models.MLP(4, (3,), None, rngs=nnx.Rngs(0)))
