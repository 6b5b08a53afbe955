"""The mathematics of MAML and ProtoNets."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import zoo
from flax import nnx
from helpers import assert_close, flat, in_float64, noise_sampler, random_like

import metajax
from metajax import Episode, Examples, MetajaxError, models

KEY = jax.random.key(0)


def linear(weight):
    return metajax.Model(jnp.asarray(weight), lambda w, x, *, train, key, mask: x @ w)


def conv4(pool):
    return models.Conv4(2, 8, 3, pool, (17, 18), rngs=nnx.Rngs(0))


@pytest.mark.parametrize(
    ("make", "shape", "options"),
    [
        (lambda: conv4(pool=True), (17, 18, 2), {}),
        (lambda: conv4(pool=False), (17, 18, 2), {"transductive": True}),
        (lambda: zoo.StockConv(nnx.Rngs(0)), (6, 6, 2), {}),
        (lambda: zoo.linen_model(zoo.LinenConv(0.2), 6, 6, 2, train=False), (6, 6, 2), {}),
        (zoo.plain_with_batch_norm, (4,), {"inner": optax.sgd(0.1, momentum=0.9)}),
    ],
    ids=["pooled", "strided", "nnx", "linen", "plain"],
)
def test_exact_meta_gradient_equals_finite_differences(float64, make, shape, options):
    learner = metajax.maml(make(), **{"inner": optax.sgd(0.1), "inner_steps": 2, **options})
    params, episode = in_float64(learner.init(KEY)), noise_sampler(*shape)(KEY)

    @jax.jit
    @jax.value_and_grad
    def loss(inputs):
        weights, support_x = inputs
        support = dataclasses.replace(episode.support, x=support_x)
        return learner.loss(params._replace(weights=weights), Episode(support, episode.query), KEY)[
            0
        ]

    point = (params.weights, episode.support.x)
    weights, inputs = random_like(point)
    for direction in ((weights, 0 * inputs), (jax.tree.map(jnp.zeros_like, weights), inputs)):
        up, down = (loss(optax.tree.add_scale(point, h, direction))[0] for h in (1e-7, -1e-7))
        assert flat(loss(point)[1]) @ flat(direction) == pytest.approx(
            float(up - down) / 2e-7, rel=1e-5
        )


@pytest.mark.parametrize(("gradient", "expected"), [("exact", -0.512), ("first-order", -0.8)])
def test_closed_form_on_a_line(gradient, expected):
    # Each step multiplies the distance to the support's optimum by 0.8, so 0 goes to 0.36.
    learner = metajax.maml(linear([[0.0]]), optax.sgd(0.1), 2, gradient=gradient)
    x = jnp.ones((1, 1))
    episode = Episode(Examples(x, x), Examples(x, 0.76 * x))
    grads = jax.grad(lambda params: learner.loss(params, episode, KEY)[0])(learner.init(KEY))
    assert grads.weights.item() == pytest.approx(expected, rel=1e-5)


def test_first_order_is_the_query_gradient_at_the_adapted_weights(float64):
    options = {"gradient": "first-order", "transductive": True}
    learner = metajax.maml(conv4(pool=False), optax.sgd(0.1), 3, **options)
    params, episode = in_float64(learner.init(KEY)), noise_sampler(17, 18, 2)(KEY)
    adapted = jax.jit(learner.adapt)(params, episode.support)

    def query_loss(weights):
        logits = learner.predict(
            params, dataclasses.replace(adapted, weights=weights), episode.query.x
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, episode.query.y).mean()

    grads = jax.jit(jax.grad(lambda params: learner.loss(params, episode, KEY)[0]))(params)
    assert_close(grads.weights, jax.jit(jax.grad(query_loss))(adapted.weights), 1e-10)
    assert not flat(grads.state).any()


def test_own_loss_pytree_inputs_and_separate_test_steps():
    model = metajax.Model(jnp.zeros(()), lambda w, x, **_: w * (x["a"] + x["b"]))
    learner = metajax.maml(model, optax.sgd(0.25), 1, 3, example_loss=lambda out, y: abs(out - y))
    examples = Examples({"a": jnp.full(2, 0.25), "b": jnp.full(2, 0.75)}, jnp.ones(2))
    params, episode = learner.init(KEY), Episode(examples, examples)
    assert learner.loss(params, episode, KEY)[0] == 0.75
    assert learner.score(params, episode, KEY) == {"loss": 0.25}


def test_flat_targets_do_not_broadcast_against_a_column_of_outputs():
    learner = metajax.maml(linear([[1.0]]), inner_steps=0)
    examples = Examples(jnp.array([[1.0], [2.0]]), jnp.array([1, 4]))
    assert learner.score(learner.init(KEY), Episode(examples, examples))["mse"] == 2


@pytest.mark.parametrize("make", [lambda: zoo.StockConv(nnx.Rngs(0)), lambda: conv4(pool=True)])
def test_queries_are_normalised_with_the_support_statistics(make):
    support = noise_sampler(17, 18, 2)(KEY).support

    def logits(transductive):
        learner = metajax.maml(make(), inner_steps=0, transductive=transductive)
        return jax.jit(lambda p: learner.predict(p, learner.adapt(p, support), support.x))(
            learner.init(KEY)
        )

    assert_close(logits(False), logits(True), 1e-4)


def test_padding_may_be_nan():
    learner = metajax.maml(linear([[1.0]]), optax.sgd(0.25))
    x = jnp.array([[np.nan], [1.0]])
    examples = Examples(x, 3 * x, mask=jnp.array([False, True]))
    episode = Episode(examples, examples)
    loss, grads = jax.value_and_grad(lambda p: learner.loss(p, episode, KEY)[0])(learner.init(KEY))
    assert (loss, grads.weights.item()) == (1, -1)


def test_protonet_logits_are_negative_squared_distances():
    learner = metajax.protonet(linear([[2.0]]))
    params, support = (
        learner.init(KEY),
        Examples(jnp.array([[0.0], [2], [5]]), jnp.array([0, 0, 2]), ways=3),
    )
    logits = learner.predict(params, learner.adapt(params, support), jnp.array([[2.0]]))
    assert logits.tolist() == [[-4, -np.inf, -36]]


def test_protonet_keeps_running_statistics_as_flax_does():
    module, episode = zoo.StockConv(nnx.Rngs(0)), noise_sampler(6, 6, 2)(KEY)
    learner = metajax.protonet(module)
    state = learner.loss(learner.init(KEY), episode, KEY)[1].state
    module(jnp.concatenate([episode.support.x, episode.query.x]))
    assert_close(state["norm"], {"mean": module.norm.mean[...], "var": module.norm.var[...]}, 1e-5)


def test_mistakes_are_named():
    support = noise_sampler(4)(KEY).support
    with pytest.raises(MetajaxError, match="Did you mean 'first-order'"):
        metajax.maml(linear([[1.0]]), gradient="first_order")
    with pytest.raises(MetajaxError, match="from_linen"):
        metajax.maml(zoo.LinenConv())
    with pytest.raises(MetajaxError, match="3 ways, but the model has 2 outputs"):
        learner = metajax.maml(linear(jnp.ones((4, 2))))
        learner.adapt(learner.init(KEY), support)
    with pytest.raises(MetajaxError, match=r"Examples\(x, y, ways="):
        learner = metajax.protonet(linear(jnp.ones((4, 2))))
        learner.adapt(learner.init(KEY), Examples(support.x, support.y))
