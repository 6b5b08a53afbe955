"""The boundary that makes a Flax module pure."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import zoo
from flax import nnx
from helpers import assert_close, assert_identical, noise_sampler

import metajax
from metajax import models

KEY = jax.random.key(0)


def test_adapted_weights_go_back_into_a_module_and_the_original_is_untouched():
    module, episode = zoo.StockConv(nnx.Rngs(0)), noise_sampler(6, 6, 2)(KEY)
    before = jax.tree.map(np.array, nnx.state(module))
    model = metajax.from_nnx(module)
    learner = metajax.maml(model, optax.sgd(0.5))
    params = learner.init(KEY)
    adapted = learner.adapt(params, episode.support)
    restored = model.restore(adapted)
    assert_close(restored(episode.query.x), learner.predict(params, adapted, episode.query.x), 1e-5)
    assert_identical(nnx.state(module), before)
    assert type(module.norm) is type(restored.norm) is nnx.BatchNorm


def test_linen_matches_its_own_apply():
    module, x = zoo.LinenConv(), jax.random.normal(KEY, (4, 6, 6, 2))
    variables = module.init(KEY, x, train=False)
    model = metajax.from_linen(module, variables)
    outputs, state = model.apply(model.params, x, train=True, key=KEY, mask=None)
    assert_close(
        (outputs, state), module.apply(variables, x, train=True, mutable="batch_stats"), 1e-5
    )
    trained = model.params._replace(state=state)
    stored, _ = model.apply(trained, x, train=False, key=None, mask=None)
    assert_close(stored, module.apply(model.restore(trained), x, train=False), 1e-5)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: zoo.WithDropout(nnx.Rngs(params=0, dropout=1)), (4,)),
        (lambda: zoo.linen_model(zoo.LinenConv(0.5), 6, 6, 2, train=False), (6, 6, 2)),
    ],
)
def test_dropout_follows_the_key_in_loss_and_is_off_in_score(make, shape):
    learner, episode = metajax.maml(make()), noise_sampler(*shape)(KEY)
    params, keys = learner.init(KEY), [jax.random.key(seed) for seed in (1, 1, 2)]
    loss, score = jax.jit(learner.loss), jax.jit(learner.score)
    first, again, other = (loss(params, episode, key)[0] for key in keys)
    assert first == again != other
    assert len({float(score(params, episode, key)["loss"]) for key in keys}) == 1


def test_stock_batch_norm_is_accurate_on_a_large_mean():
    model = metajax.from_nnx(nnx.BatchNorm(1, epsilon=0, rngs=nnx.Rngs(0)))
    x = jnp.array([[9999.0], [10001.0]])
    assert model.apply(model.params, x, train=True, key=KEY, mask=None)[0].tolist() == [[-1], [1]]


def test_resnet12_has_the_usual_size_and_keeps_its_outputs_on_the_fast_path():
    usual = nnx.eval_shape(lambda: models.ResNet12(3, [64, 160, 320, 640], rngs=nnx.Rngs(0)))
    assert sum(a.size for a in jax.tree.leaves(nnx.state(usual, nnx.Param))) == 12_424_320
    module, x = models.ResNet12(3, 2, 5, rngs=nnx.Rngs(0)), jax.random.normal(KEY, (4, 17, 16, 3))
    model = metajax.from_nnx(module)
    outputs, _ = jax.jit(lambda x: model.run(model.initial, x, normalization="batch"))(x)
    assert_close(outputs, nnx.jit(lambda module: module(x))(module), 1e-4)


@pytest.mark.parametrize(
    ("pool", "size", "width", "features"),
    [(True, 28, 64, 64), (True, 84, 64, 1600), (False, 28, 32, 32)],
)
def test_conv4_encoder_sizes(pool, size, width, features):
    model = metajax.from_nnx(models.Conv4(3, width, None, pool, size, rngs=nnx.Rngs(0)))
    run = lambda x: model.apply(model.params, x, train=False, key=None, mask=None)[0]  # noqa: E731
    assert jax.eval_shape(run, jnp.ones((2, size, size, 3))).shape == (2, features)
