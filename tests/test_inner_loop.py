"""The inner loop: its derivatives, its optimisers and its memory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_close, flat, random_like
from hypothesis import given
from hypothesis import strategies as st

from metajax import Implicit, MetajaxError, inner_loop
from metajax.gradients.optimizers import learned_rates
from metajax.tracing import all_steps

pytestmark = pytest.mark.usefixtures("float64")


def problem():
    """Initial weights, and what the inner loop closes over: data, example weights and a rate."""
    shapes = {"w": (3, 4), "v": (4,), "x": (6, 3), "importance": (6,), "rate": ()}
    point = random_like({name: jnp.zeros(shape) for name, shape in shapes.items()})
    return point | {"rate": jnp.array(0.05)}


def outer_loss(point, optimizer=optax.sgd, activate=jnp.tanh, steps=3, **options):
    def loss(weights, step):
        x = jnp.roll(point["x"], step, 1)
        outputs = activate(x @ weights["w"]) @ weights["v"]
        return jax.nn.softmax(point["importance"]) @ (outputs - 1) ** 2

    start = {name: point[name] for name in "wv"}
    end = inner_loop(loss, start, optimizer=optimizer(point["rate"]), steps=steps, **options)
    return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(end))


def assert_matches_differences(f, point, tolerance=1e-6):
    direction, both = random_like(point, 1), jax.jit(jax.value_and_grad(f))
    up, down = (both(optax.tree.add_scale(point, h, direction))[0] for h in (1e-6, -1e-6))
    assert_close(flat(both(point)[1]) @ flat(direction), (up - down) / 2e-6, tolerance)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam,
        optax.rmsprop,
        optax.adagrad,
        optax.lamb,
        functools.partial(optax.sgd, momentum=0.9, nesterov=True),
        lambda rate: optax.polyak_sgd(max_learning_rate=10, scaling=rate),
        lambda rate: optax.apply_if_finite(optax.adamw(rate), 3),
        lambda rate: optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(rate)),
        lambda rate: learned_rates(lambda step: {"w": rate * step, "v": -rate}),
    ],
    ids=[
        "adam",
        "rmsprop",
        "adagrad",
        "lamb",
        "nesterov",
        "polyak",
        "conditional",
        "clipped",
        "learned",
    ],
)
def test_optimizers_are_differentiated_through_dead_units(optimizer):
    def activate(z):
        return jax.nn.relu(z + jnp.array([0, -100, 1, 0]))

    assert_matches_differences(lambda p: outer_loss(p, optimizer, activate), problem())


def test_a_true_nan_is_not_hidden():
    point = problem()
    point["x"] = point["x"].at[0, 0].set(jnp.nan)
    assert np.isnan(jax.grad(outer_loss)(point, optax.adam)["w"]).all()


@jax.custom_vjp
def reversed_tanh(x):
    return jnp.tanh(x)


reversed_tanh.defvjp(lambda x: (jnp.tanh(x), x), lambda x, g: (-g[:, ::-1] * jnp.cos(x),))


@jax.custom_jvp
def skewed_tanh(x):
    return jnp.tanh(x)


skewed_tanh.defjvps(lambda dx, y, x: jnp.roll(dx, 1, 1) * jnp.cos(x))


@pytest.mark.parametrize(
    "options",
    [
        {"activate": jax.nn.softplus, "optimizer": optax.adam},
        {"observe": lambda weights, step: step * jnp.sum(weights["v"] ** 2)},
        {"activate": reversed_tanh},
        {"activate": skewed_tanh},
    ],
    ids=["adam", "observed", "own vjp", "own asymmetric jvp"],
)
def test_recomputing_gives_the_same_gradient_for_every_input(options):
    kept, recomputed = (
        jax.jit(jax.grad(functools.partial(outer_loss, recompute=choice, **options)))(problem())
        for choice in (False, True)
    )
    for name in kept:
        assert np.any(kept[name])
        assert_close(recomputed[name], kept[name], 1e-12)


def test_recomputing_allows_vmap_forward_mode_and_third_derivatives():
    def derivatives(recompute):
        def mean_loss(point):
            def scaled(factor):
                return outer_loss(point | {"x": factor * point["x"]}, steps=2, recompute=recompute)

            return jax.vmap(scaled)(jnp.array([1.0, 0.5])).mean()

        both = jax.value_and_grad(mean_loss)
        forward = jax.jvp(mean_loss, (problem(),), (random_like(problem(), 1),))
        return forward, jax.jvp(both, (problem(),), (random_like(problem(), 1),))

    assert_close(*(jax.jit(derivatives, static_argnums=0)(way) for way in (True, False)), 1e-11)


@pytest.mark.parametrize(
    ("gradient", "copies_a_step"), [("exact", 3), ("first-order", 0.1), (Implicit(), 0.1)]
)
def test_more_steps_add_only_copies_of_the_weights(gradient, copies_a_step):
    weights, x = jnp.ones((16, 16)), jax.ShapeDtypeStruct((100_000, 16), float)

    def compiled(steps):
        def outer(start, x):
            def loss(w, step):
                return jnp.tanh(jnp.tanh(x @ w) @ w).mean() + jnp.sum((w - start) ** 2)

            options = {"optimizer": optax.sgd(0.1), "steps": steps, "gradient": gradient}
            return jnp.sum(inner_loop(loss, start, **options) ** 2)

        return jax.jit(jax.grad(outer)).lower(weights, x).compile()

    short, long = compiled(6), compiled(100)
    growth = long.memory_analysis().temp_size_in_bytes - short.memory_analysis().temp_size_in_bytes
    assert growth <= 94 * copies_a_step * weights.nbytes
    assert len(long.as_text()) < 1.1 * len(short.as_text())


def test_what_the_weights_do_not_change_is_outside_the_loop():
    def descend(w, x):
        frozen = jax.jit(lambda w: jnp.sum(jnp.sinh(x) * w**2))
        return inner_loop(lambda w, _: frozen(w), w, optimizer=optax.sgd(0.1), steps=3)

    traced = jax.make_jaxpr(descend)(1.0, 2.0)
    (loop,) = (step for step in traced.eqns if step.primitive.name == "scan")
    assert any(step.primitive.name == "sinh" for step in traced.eqns)
    assert all(step.primitive.name != "sinh" for step in all_steps(loop.params["jaxpr"]))
    assert descend(1.0, 2.0) == pytest.approx((1 - 0.2 * np.sinh(2)) ** 3)


def test_observing_each_step():
    options = {"optimizer": optax.sgd(0.25), "steps": 3, "observe": lambda w, step: (w, step)}
    weights, steps = inner_loop(lambda w, _: w**2, 8.0, **options)
    assert (weights.tolist(), steps.tolist()) == ([4, 2, 1], [1, 2, 3])


def test_the_implicit_gradient_of_ridge_regression_is_its_closed_form():
    x, y = random_like((jnp.zeros((8, 3)), jnp.zeros(8)))

    def descended(penalty, y):
        def loss(w, step):
            return jnp.mean((x @ w - y) ** 2) + penalty * w @ w

        options = {"optimizer": optax.sgd(0.1), "steps": 400, "gradient": Implicit(6)}
        return inner_loop(loss, jnp.zeros(3), **options)

    def solved(penalty, y):
        return jnp.linalg.solve(x.T @ x / 8 + penalty * jnp.eye(3), x.T @ y / 8)

    for derivative in (jax.jacrev, jax.jacfwd):
        assert_close(*(jax.jit(derivative(f, (0, 1)))(0.5, y) for f in (descended, solved)), 1e-9)


@given(st.lists(st.sampled_from([-3.0, -1e-9, 0.0, 1e-9, 0.5, 2.0]), min_size=3, max_size=3))
def test_conjugate_gradient_stays_bounded_and_downhill_on_any_curvature(curvatures):
    target = jnp.array([1.0, -2.0, 0.5])
    x = Implicit(5, 2.0).solve(lambda v: jnp.array(curvatures) * v, target)
    assert x @ target > 0 and jnp.linalg.norm(x) < 500 * jnp.linalg.norm(target)


def test_conjugate_gradient_on_negative_curvature_and_a_zero_target():
    solve = Implicit(5, 2.0).solve
    assert solve(lambda v: -v, jnp.array([4.0])) == 2
    assert solve(lambda v: v, jnp.zeros(1)) == 0


def test_mistakes_are_named():
    with pytest.raises(MetajaxError, match="no steps to observe"):
        outer_loss(problem(), gradient=Implicit(), observe=lambda w, step: w)
    with pytest.raises(MetajaxError, match="above 0"):
        Implicit(curvature=0)


def test_a_line_search_works_under_an_implicit_gradient():
    def descend(target):
        options = {"optimizer": optax.lbfgs(), "steps": 8, "gradient": Implicit()}
        return inner_loop(lambda w, _: jnp.sum((w - 2 * target) ** 2), jnp.ones(1), **options).sum()

    assert jax.jit(jax.value_and_grad(descend))(3.0) == pytest.approx((6, 2))
