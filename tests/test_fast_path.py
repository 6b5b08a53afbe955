"""Models as users write them get the tuned operations, and the same derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zoo
from flax import nnx
from helpers import assert_close, assert_same_to_second_order, noise_sampler, normal
from hypothesis import example, given
from hypothesis import strategies as st
from jax import lax

import metajax
from metajax import models, ops
from metajax.ops import chunks
from metajax.tracing import all_steps

SLOW = {"conv_general_dilated", "reduce_window_max", "reduce_window_sum"}


def fast(f):
    return lambda *arguments: ops.fast_path(lambda: f(*arguments))


def primitives(f, *arguments):
    return {step.primitive.name for step in all_steps(jax.make_jaxpr(f)(*arguments))}


def assert_swapped_and_same(f, *arguments):
    assert not SLOW & primitives(fast(f), *arguments)
    assert_same_to_second_order(fast(f), f, *arguments)


axes = st.tuples(
    *[st.integers(1, 3)] * 2, *[st.integers(1, 2)] * 2, st.sampled_from([(0, 0), (2, 1), (-1, 3)])
)


@given(st.lists(axes, min_size=1, max_size=3), st.sampled_from([1, 1, 2, 6]), st.booleans())
@example([(3, 1, 1, 1, (2, 1))] * 3, 1, False)
@example([(3, 2, 1, 1, (2, 1))] * 2, 6, False)
@example([(2, 1, 2, 1, (0, 0))] * 2, 2, True)
def test_any_convolution(axes, groups, channels_first):
    window, strides, dilation, input_dilation, padding = zip(*axes, strict=True)
    rank = len(axes)
    space = "DHW"[-rank:]
    layout = None if channels_first else (f"N{space}C", f"{space}IO", f"N{space}C")
    x, kernel = (2, *[5] * rank, 6), (*window, 6 // groups, 12)
    if channels_first:
        x, kernel = (2, 6, *[5] * rank), (12, 6 // groups, *window)

    def convolve(x, kernel):
        moves = (strides, padding, input_dilation, dilation)
        return lax.conv_general_dilated(x, kernel / 4, *moves, layout, groups)

    with jax.enable_x64():
        assert_swapped_and_same(convolve, *normal(x, kernel))


@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        # On overlapping windows, some versions of XLA break ties one way for each derivative.
        (
            lambda x: nnx.max_pool(
                x + jnp.sin(np.arange(42).reshape(7, 6, 1)), (3, 3), (2, 2), "SAME"
            ),
            (2, 7, 6, 3),
        ),
        (lambda x: nnx.max_pool(x, (2,), (2,)), (2, 7, 3)),
        (lambda x: nnx.max_pool(x, (1, 2, 2), (1, 2, 2)), (2, 3, 4, 5, 2)),
        (lambda x: nnx.max_pool(nnx.leaky_relu(0.5 - x), (3, 3), (3, 3)), (2, 7, 6, 3)),
        (lambda x: nnx.avg_pool(x, (2, 3), (2, 3)), (2, 7, 6, 3)),
    ],
    ids=["overlapping", "1-D", "3-D", "leaky", "average"],
)
def test_any_pooling_with_ties(float64, pool, shape):
    assert_swapped_and_same(
        pool, jnp.asarray(np.random.default_rng(0).integers(0, 2, shape), float)
    )


def block(x, kernel, bias, scale, offset, *, stride=1, pool=2, mask=None, statistics=None):
    layout = ("NHWC", "HWIO", "NHWC")
    z = lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layout) + bias
    rows = None if mask is None else np.reshape(mask, (-1, 1, 1, 1))
    mean, variance = statistics or ops.batch_statistics(z, rows)
    y = jax.nn.relu(scale * ((z - mean) / jnp.sqrt(variance + 1e-5)) + offset)
    return nnx.max_pool(y, (pool, pool), (pool, pool)) if pool else y, (mean, variance)


@pytest.mark.parametrize(
    ("size", "kernel", "options"),
    [
        ((6, 8), (3, 3, 1), {}),
        ((7, 5), (3, 3, 3), {"mask": [True, False, True]}),
        ((6, 7), (5, 2, 2), {"mask": [False, True, True]}),
        ((7, 6), (3, 3, 8), {"mask": [True, False, True]}),
        ((7, 6), (3, 3, 1), {"stride": 2, "pool": 0, "mask": [True, True, False]}),
        ((7, 6), (1, 1, 3), {"pool": 3}),
    ],
)
def test_blocks_with_negative_and_zero_scales(float64, monkeypatch, size, kernel, options):
    monkeypatch.setattr(chunks, "CACHE_ELEMENTS", 2000)
    scale = jnp.array([1.5, -1.0, 0.0, 0.0, 0.3, -0.2, 1.0, 2.0])
    offset = jnp.array([0.1, 0.2, 0.5, -0.5, 0.05, 1.0, -0.3, 0.05])
    arguments = (*normal((3, *size, kernel[2]), (*kernel, 8), 8), scale, offset)
    assert_swapped_and_same(functools.partial(block, **options), *arguments)


@pytest.mark.parametrize("channels", [1, 8])
def test_a_block_with_given_statistics_and_tied_maxima(float64, channels):
    def run(x, kernel, scale, offset, mean):
        return block(x, kernel, 0.5, scale, offset, statistics=(mean, mean**2 + 1))

    blank = jnp.zeros((3, 9, 8, channels)).at[:, 2, 3].set(1)
    assert_swapped_and_same(run, blank, *normal((3, 3, channels, 8), 8, 8, 8))


@pytest.mark.parametrize("options", [{}, {"stride": 2, "pool": 0}])
@pytest.mark.parametrize("channels", [3, 8])
def test_float32_blocks_are_accurate_on_raw_pixels(options, channels):
    rng, run = np.random.default_rng(0), functools.partial(block, **options)
    white, dense = np.full((4, 28, 28, channels), 255.0), rng.normal(0, 0.2, (3, 3, channels, 8))
    one_tap = np.zeros_like(dense)
    one_tap[1, 1, 0] = 0.5
    tuned = jax.jit(fast(run))
    for x, kernel in (
        (white - rng.integers(0, 20, white.shape), dense),
        (white, dense),
        (white, one_tap),
    ):
        arguments = (x, kernel, np.zeros(8), np.ones(8), np.full(8, 0.5))
        y, statistics = tuned(*arguments)
        with jax.enable_x64():
            expected, expected_statistics = jax.device_get(run(*arguments))
        np.testing.assert_allclose(y, expected, atol=3e-4)
        np.testing.assert_allclose(statistics, expected_statistics, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [(3,), (4, 5)])
@pytest.mark.parametrize("axes", [(0, 0), (1, None), (None, 2)])
def test_dense_layers_under_two_vmaps(float64, rows, axes):
    def twice_mapped(f):
        return jax.vmap(jax.vmap(f, axes), (0, None) if axes == (0, 0) else (0, 0))

    def shape(each, axis):
        return each if axis is None else (*each[:axis], 2, *each[axis:])

    weights = shape((6, 4), axes[1]) if axes == (0, 0) else (3, *shape((6, 4), axes[1]))
    arguments = normal((3, *shape((*rows, 6), axes[0])), weights)
    assert "dot_general" not in primitives(fast(jnp.matmul), *normal((*rows, 6), (6, 4)))
    assert_same_to_second_order(
        twice_mapped(fast(jnp.matmul)), twice_mapped(jnp.matmul), *arguments
    )


def test_convolutions_inside_loops_branches_and_checkpoints(float64):
    def network(x, kernel):
        @jax.checkpoint
        def layer(x):
            return jnp.tanh(lax.conv(x, kernel, (1, 1), "SAME"))

        def step(x, index):
            return lax.cond(index == 0, jax.jit(layer), lambda x: -layer(x), x), None

        return lax.scan(step, x, jnp.arange(2))[0]

    assert_swapped_and_same(network, *normal((2, 3, 4, 4), (3, 3, 3, 3)))


def test_what_has_no_rule_runs_as_written():
    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda dx, y, x: dx)
    assert jax.grad(fast(relu))(-1.0) == 1
    whole = jnp.ones((1, 1, 2, 2), int)
    assert fast(lambda x: lax.conv(x, x, (1, 1), "VALID"))(whole).item() == 4
    opaque = fast(lambda x: (range(3), functools.partial(jnp.add, 2 * x)))(jnp.ones(()))
    assert opaque[1](1) == 3


def test_accelerators_get_the_model_as_written(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    learner = metajax.maml(models.Conv4(1, 8, 3, rngs=nnx.Rngs(0)))
    key = jax.random.key(0)
    used = primitives(learner.loss, learner.init(key), noise_sampler(28, 28, 1)(key), key)
    assert "conv_general_dilated" in used and not any("metajax" in name for name in used)


@pytest.mark.parametrize(
    "make",
    [
        lambda: metajax.from_nnx(zoo.StockConv(nnx.Rngs(0))),
        lambda: zoo.linen_model(zoo.LinenPooled(), 16, 16, 2, train=False),
    ],
    ids=["nnx", "linen"],
)
def test_stock_layers_never_form_the_first_convolutions_output(make):
    model, x = make(), jax.random.normal(jax.random.key(0), (5, 16, 16, 2))

    def run(x):
        return model.run(model.initial, x, normalization="running", key=jax.random.key(0))

    shapes = {v.aval.shape for step in all_steps(jax.make_jaxpr(run)(x)) for v in step.outvars}
    assert (5, 16, 16, 4) not in shapes and not SLOW & primitives(run, x)
    written = model.apply(model.initial, x, train=True, key=jax.random.key(0), mask=None)
    assert_close(jax.jit(run)(x), written, 1e-5)
