"""The mathematics of ANIL, Meta-SGD, MAML++, Reptile and iMAML, and of what they share."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import zoo
from flax import nnx
from helpers import (
    assert_close,
    assert_gradient_matches_differences,
    assert_identical,
    in_float64,
    noise_sampler,
)
from hypothesis import given
from hypothesis import strategies as st

import metajax
from metajax import Episode, Examples, MetajaxError, Params, models
from metajax.gradients import inner_loop
from metajax.learners.minibatches import minibatch
from metajax.models.filters import matching, paths_of
from metajax.tracing import all_steps

KEY, IMAGES, SGD = jax.random.key(0), noise_sampler(6, 6, 2), optax.sgd(0.1)


def stock():
    return zoo.StockConv(nnx.Rngs(0))


def line():
    """One weight, at 0. The support loss is (w - 1)², and the query loss (w - 2)²."""
    return metajax.Model(jnp.zeros((1, 1)), lambda w, x, **mode: x @ w)


def on_the_line(learner, updates=None):
    x, params = jnp.ones((1, 1)), learner.init(KEY)
    state = params.state if updates is None else params.state._replace(added=jnp.int32(updates))

    def loss(weights):
        return learner.loss(
            Params(weights, state), Episode(Examples(x, x), Examples(x, 2 * x)), KEY
        )

    (value, aux), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(params.weights)
    return float(value), np.concatenate([np.ravel(g) for g in jax.tree.leaves(grads)]), aux


@pytest.mark.parametrize(
    "make",
    [
        lambda: metajax.anil(stock(), SGD, 2),
        lambda: metajax.meta_sgd(stock(), 0.1, 2, adapt=["conv", "head"]),
        lambda: metajax.maml_plus_plus(stock(), 0.1, 2),
        lambda: metajax.maml(stock(), optax.adam(0.01), 3, batch_size=4),
        lambda: metajax.imaml(
            zoo.plain_with_batch_norm(), optax.sgd(0.05), 300, strength=10, solver_steps=30
        ),
    ],
    ids=["anil", "meta_sgd", "maml++", "minibatched adam", "imaml"],
)
def test_meta_gradients_equal_finite_differences(float64, monkeypatch, make, request):
    monkeypatch.setattr(inner_loop, "MOST_KEPT_BYTES_IN_FEW_STEPS", 0)
    sampler = noise_sampler(4) if "imaml" in request.node.name else IMAGES
    assert_gradient_matches_differences(make(), sampler(KEY))


@pytest.mark.parametrize(
    "make",
    [
        lambda model: metajax.maml(model, SGD, 2),
        lambda model: metajax.imaml(model, SGD, 2, solver_steps=2, transductive=True),
    ],
    ids=["maml", "imaml"],
)
def test_devices_that_share_a_task_give_its_gradient(float64, monkeypatch, make):
    monkeypatch.setattr(inner_loop, "MOST_KEPT_BYTES_IN_FEW_STEPS", 0)
    model = stock()
    model.splits_rows = True
    learner, episodes = make(model), jax.vmap(IMAGES)(KEY[None])
    inputs = (in_float64(learner.init(KEY)), episodes, KEY)
    # Six rows leave the last of four devices only padding.
    plans = (metajax.Plan(4, 1, split=4), "vmap")
    split, whole = (metajax.meta_gradient(learner, plan)(*inputs)[0] for plan in plans)
    assert learner.splits_rows
    assert_close(split, whole, 1e-10)


def test_meta_sgd_on_a_line():
    # One step ends at 2 * rate = 0.2, where the query loss has slope -3.6.
    assert_close(on_the_line(metajax.meta_sgd(line(), 0.1))[1], [-3.6 * 0.8, -3.6 * 2], 1e-6)


@pytest.mark.parametrize(
    ("updates", "share", "slopes"),
    [(0, 0.5, (1, 1)), (5, 0.25, (0.8, 0.64)), (99, 0.015, (0.8, 0.64))],
)
def test_maml_plus_plus_anneals_its_losses_and_warms_up_first_order(updates, share, slopes):
    learner = metajax.maml_plus_plus(line(), 0.1, 2, anneal_updates=10, first_order_updates=5)
    loss, grads, aux = on_the_line(learner, updates)
    shares, errors = np.array([share, 1 - share]), np.array([0.2, 0.36]) - 2
    assert loss == pytest.approx(shares @ errors**2)
    assert grads[0] == pytest.approx(shares @ (2 * errors * slopes), rel=1e-5)
    assert grads[2] == pytest.approx(shares[1] * 2 * errors[1] * 1.6, rel=1e-5)
    assert aux.state.added == updates + 1


def test_maml_plus_plus_has_norm_weights_for_each_step_and_repeats_the_last():
    learner = metajax.maml_plus_plus(stock(), 0.1, 2, test_steps=3)
    params = learner.init(KEY)
    rates, norms = params.weights.added
    assert paths_of(rates) == [("conv", "kernel"), ("head", "kernel")]
    norms["norm"]["scale"] = jnp.array([[2.0] * 4, [3.0] * 4])
    adapted = jax.jit(learner.adapt)(params, IMAGES(KEY).support)
    assert adapted.weights["norm"]["scale"].tolist() == [3] * 4


def test_reptile_points_from_the_adapted_weights_to_the_initial_ones():
    assert on_the_line(metajax.reptile(line(), SGD, 2))[1] == pytest.approx([-0.36])


def test_imaml_on_a_line():
    # The minimum is (2 + 3 * start) / 5.
    loss, grads, _ = on_the_line(metajax.imaml(line(), SGD, 40, strength=3))
    assert (loss, *grads) == pytest.approx((1.6**2, -3.2 * 0.6), rel=1e-5)


def test_anil_adapts_the_last_layer_and_runs_the_body_once_on_each_set():
    learner = metajax.anil(models.MLP(4, (7,), 3, rngs=nnx.Rngs(0)), SGD, 5)
    params, episode = learner.init(KEY), noise_sampler(4)(KEY)
    adapted = jax.jit(learner.adapt)(params, episode.support).weights
    assert_identical(adapted["layers"], params.weights["layers"])
    assert np.all(adapted["head"]["kernel"] != params.weights["head"]["kernel"])
    traced = jax.make_jaxpr(learner.loss)(params, episode, KEY)
    products = (step for step in all_steps(traced) if step.primitive.name == "metajax_dense")
    assert sum(step.invars[1].aval.shape == (4, 7) for step in products) == 2


def test_filters():
    weights = metajax.from_nnx(models.Conv4(1, 4, 3, rngs=nnx.Rngs(0))).initial.weights
    counts = {"head": 2, "blocks/3": 3, "kernel": 5, "blocks/*/bias": 4, ("head", "scale"): 6}
    counts |= {nnx.PathContains("norm"): 8, lambda path, array: array.ndim == 4: 4}
    assert {choice: sum(matching(weights, choice)) for choice in counts} == counts
    for choice in ("hea", ["head", "body"], [], lambda path, array: False):
        with pytest.raises(MetajaxError, match=r"matches no weight.*head/kernel"):
            metajax.maml(stock(), adapt=choice)


@given(st.lists(st.booleans(), min_size=7, max_size=7).filter(any), st.integers(2, 3))
def test_minibatches_ignore_padding_and_repeat_no_example_in_a_pass(mask, size):
    def seen(examples):
        batches = jax.vmap(lambda step: minibatch(examples, size, KEY, step))(jnp.arange(8))
        real = np.ones(batches.y.shape, bool) if batches.mask is None else batches.mask
        return [np.asarray(y)[np.asarray(r)].tolist() for y, r in zip(batches.y, real, strict=True)]

    rows, real = np.arange(7), np.flatnonzero(mask)
    padded = seen(Examples(rows, rows, jnp.array(mask)))
    assert padded == seen(Examples(real, real))
    one_pass = np.ravel(padded[: max(1, len(real) // size)])
    assert len(set(one_pass)) == len(one_pass) and set(one_pass) <= set(real)


def test_uneven_support_sets_share_one_program():
    learner = metajax.maml(stock(), SGD, 3, batch_size=3)
    params, (support, query) = learner.init(KEY), IMAGES(KEY)
    traces = []

    @jax.jit
    @jax.grad
    def gradient(params, support):
        traces.append(None)
        return learner.loss(params, Episode(support, query), KEY)[0]

    first = [jax.tree.map(lambda a, n=n: a[:n], support) for n in (2, 5)]
    padded = [gradient(params, examples.padded(8)) for examples in first]
    assert len(traces) == 1
    assert_close(padded, [gradient(params, examples) for examples in first], 1e-4)
    with pytest.raises(MetajaxError, match="5 examples do not fit in 4 rows"):
        first[1].padded(4)
