"""The tuned operations against textbook ones, to second order, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_same_to_second_order, normal
from hypothesis import example, given
from hypothesis import strategies as st
from jax import lax

from metajax import MetajaxError, ops
from metajax.ops import chunks, convolution, winograd
from metajax.ops.winograd import best_tiling


def textbook_conv(x, kernel, strides, padding):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)


def textbook_pool(x, size=2):
    window = (1, size, size, 1)
    return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")


small = st.integers(1, 3)
pads = st.tuples(st.integers(0, 3), st.integers(0, 3))


@given(
    st.tuples(st.integers(4, 9), st.integers(4, 9)),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.just((1, 1)) | st.tuples(small, small),
    st.sampled_from(["SAME", "VALID"]) | st.tuples(pads, pads),
    st.sampled_from([1, 8]),
)
@example((7, 5), (2, 3), (1, 1), ((3, 0), (1, 3)), 8)
def test_conv_equals_lax(size, window, strides, padding, channels):
    with jax.enable_x64():
        assert_same_to_second_order(
            lambda x, kernel: ops.conv(x, kernel, strides, padding),
            lambda x, kernel: textbook_conv(x, kernel, strides, padding),
            *normal((2, *size, channels), (*window, channels, 9)),
        )


@pytest.mark.parametrize("strides", [(1, 1), (2, 2)])
def test_conv_in_chunks_with_rows_left_over(float64, monkeypatch, strides):
    monkeypatch.setattr(chunks, "CACHE_ELEMENTS", 4 * (25 * 8 * 9 // strides[0] ** 2 + 1))
    assert_same_to_second_order(
        lambda x, kernel: ops.conv(x, kernel, strides),
        lambda x, kernel: textbook_conv(x, kernel, strides, "SAME"),
        *normal((11, 5, 5, 8), (3, 3, 8, 8)),
    )


@pytest.mark.parametrize(
    ("size", "window", "padding"),
    [((13, 11), (3, 3), "SAME"), ((9, 14), (5, 2), ((4, 0), (2, 3))), ((1, 40), (1, 4), "VALID")],
)
def test_winograd_equals_lax(float64, monkeypatch, size, window, padding):
    monkeypatch.setattr(chunks, "CACHE_ELEMENTS", 3 * 20_000)
    monkeypatch.setattr(winograd, "_WORTHWHILE", 2)
    tilings = []
    monkeypatch.setattr(
        convolution, "best_tiling", lambda *a: tilings.append(best_tiling(*a)) or tilings[-1]
    )
    x, kernel = normal((5, *size, 48), (*window, 48, 40))
    assert_same_to_second_order(
        lambda x, kernel: ops.conv(x, kernel, 1, padding),
        lambda x, kernel: textbook_conv(x, kernel, (1, 1), padding),
        *(x, kernel / 20),
    )
    assert tilings and all(tilings)


def test_winograd_keeps_five_digits_in_float32():
    x, kernel = (np.float32(a) for a in normal((4, 24, 24, 32), (3, 3, 32, 32)))
    single = jax.jit(ops.conv)(x, kernel)
    with jax.enable_x64():
        assert_close(single, textbook_conv(np.float64(x), np.float64(kernel), (1, 1), "SAME"), 5e-6)


@pytest.mark.parametrize(("axes", "few"), [((0, 0), 10**6), ((0, None), 0), ((None, 1), 10**6)])
def test_conv_and_pool_under_vmap(float64, monkeypatch, axes, few):
    monkeypatch.setattr(convolution, "_FEW_PATCH_ELEMENTS", few)
    x, kernels = normal((3, 2, 5, 5, 8), (3, 3, 3, 8, 8))
    assert_same_to_second_order(
        jax.vmap(lambda x, k: ops.max_pool(ops.conv(x, k)), axes),
        jax.vmap(lambda x, k: textbook_pool(textbook_conv(x, k, (1, 1), "SAME")), axes),
        x[0] if axes[0] is None else x,
        kernels[0] if axes[1] is None else kernels,
    )


@pytest.mark.parametrize(("size", "shape"), [(2, (7, 6)), (2, (3, 2)), (3, (7, 10))])
def test_max_pool_breaks_ties_as_xla_does(float64, size, shape):
    x = jnp.asarray(np.random.default_rng(0).integers(0, 2, (2, *shape, 3)), float)
    assert_same_to_second_order(
        lambda x: ops.max_pool(x, size), lambda x: textbook_pool(x, size), x
    )


def test_selections_keep_nan_and_ignore_minus_infinity():
    windows = jnp.array([[-np.inf, -2, -np.inf, -3], [0, np.nan, 5, 1]]).reshape(2, 2, 2, 1)
    np.testing.assert_array_equal(ops.max_pool(windows).ravel(), [-2, np.nan])
    np.testing.assert_array_equal(ops.relu(jnp.array([-np.inf, np.nan, 2])), [0, np.nan, 2])


def test_statistics_of_a_large_mean():
    x = jnp.array([[9999.0], [10001.0], [123.0]])
    assert ops.batch_statistics(x, jnp.array([[True], [True], [False]])) == (10000, 1)


def test_prototypes_and_distances_far_from_the_origin():
    points = 1e4 + jnp.array([[0.0, 0], [2, 0], [5, 4], [99, 99]])
    centres, counts = ops.prototypes(points, jnp.array([0, 0, 1, 1]), 3, jnp.arange(4) < 3)
    assert counts.tolist() == [2, 1, 0]
    assert ops.squared_distances(points[:2], centres[:2]).tolist() == [[1, 41], [1, 25]]


def test_wrong_shapes_are_named():
    with pytest.raises(MetajaxError, match="channels"):
        ops.conv(jnp.ones((1, 4, 4, 2)), jnp.ones((3, 3, 1, 2)))
    with pytest.raises(MetajaxError, match="larger images"):
        ops.max_pool(jnp.ones((1, 1, 4, 2)))
