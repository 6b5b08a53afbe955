"""The shortcuts that an encoder allows give the results of the long way round."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import assert_close, in_float64, noise_sampler

import metajax
from metajax import Plan, data, models
from metajax.training.updates import Updater

KEY = jax.random.key(0)


def images(classes=7, each=5):
    x = np.random.default_rng(0).integers(0, 256, (classes * each, 40, 40, 3), np.uint8)
    return data.Classes.from_labels(x, np.arange(len(x)) % classes)


def counting_encoder(counts):
    def apply(weights, x, **mode):
        jax.debug.callback(lambda rows: counts.append(rows.size), x[:, 0, 0, 0])
        return x.reshape(len(x), -1) @ weights

    return metajax.Model(jax.random.normal(KEY, (4800, 4)) / 50, apply)


@pytest.mark.parametrize("streams", [False, True])
def test_evaluation_embeds_each_image_once(streams):
    counts, sampler = [], data.class_sampler(images(), 3, 1, 2)
    learner = metajax.protonet(counting_encoder(counts))
    if streams:
        learner = metajax.mann(counting_encoder(counts), 3, "none", units=4, features=4)
        sampler = data.shuffled(sampler)
    quick = metajax.evaluate(learner, learner.init(KEY), sampler, 40)
    # The last batch on each device may be filled up with repeats.
    assert 35 <= sum(counts) <= 48
    slow = metajax.evaluate(
        dataclasses.replace(learner, frozen=None), learner.init(KEY), sampler, 40
    )
    assert sum(counts) > 40 * 9
    assert_close(quick.scores, slow.scores, 1e-5)


def test_augmented_episodes_are_embedded_afresh():
    counts, sampler = [], data.class_sampler(images(), 3, 1, 2, data.augment.flip)
    learner = metajax.protonet(counting_encoder(counts))
    metajax.evaluate(learner, learner.init(KEY), sampler, 8)
    assert sum(counts) == 8 * 9


def test_splitting_an_episode_over_devices_is_exact(float64):
    encoder = models.Conv4(1, 8, 3, image_size=16, centred_head=True, rngs=nnx.Rngs(0))
    encoder.head.kernel[...] = jax.random.normal(KEY, (8, 3), jnp.float32)
    learner, (support, query) = metajax.protonet(encoder), noise_sampler(16, 16, 1)(KEY)
    # Eleven rows do not divide among four devices, and the last device has only padding.
    query = metajax.Examples(query.x[:5], query.y[:5], jnp.arange(5) < 3, 3)
    episodes = jax.tree.map(lambda a: a[None], metajax.Episode(support, query))
    inputs = (in_float64(learner.init(KEY)), episodes, KEY)
    split, whole = (metajax.meta_gradient(learner, p)(*inputs) for p in (Plan(4, 1, 4), "vmap"))
    assert_close(split[0], whole[0], 1e-10)
    assert_close(split[1].state, whole[1].state, 1e-10)


def test_the_plan_uses_spare_devices_and_fills_lanes_for_a_recurrence():
    def plan(learner, sampler, tasks):
        params = learner.init(KEY)
        return Updater(learner, sampler, optax.sgd(1), params, tasks, KEY, "auto").plan

    protonet = metajax.protonet(models.Conv4(rngs=nnx.Rngs(0)))
    assert plan(protonet, data.Glyphs(60), 2) == Plan(4, 1, split=2)
    assert plan(protonet, data.Glyphs(2), 1) == Plan(1, 1)
    assert plan(metajax.ntm(9, 8), data.Copies(), 32) == Plan(4, 8)
