"""Learners of descriptions, and the classifiers that they make."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import assert_close, identity
from hypothesis import given
from hypothesis import strategies as st

import metajax
from metajax import Classifier, Examples, MetajaxError, data, models, ops
from metajax.models.dense import Dense

KEY = jax.random.key(0)


def unmapped(method):
    """A learner and parameters that leave rows of two numbers as they are."""
    learner = method(identity(), identity(), 2, sizes=(2, 2))
    params, same = learner.init(KEY), Dense(jnp.eye(2), jnp.zeros(2))
    return learner, params._replace(weights=params.weights._replace(maps=(same, same)))


def logits(method, descriptions, labels, x):
    learner, params = unmapped(method)
    adapted = learner.adapt(params, Examples(jnp.array(descriptions), jnp.array(labels), ways=2))
    return learner.predict(params, adapted, jnp.array([x]))[0]


def test_prototypes_have_unit_length_and_queries_keep_theirs():
    scores = logits(metajax.zero_shot, [[3.0, 4], [0, -9]], [0, 1], [0.0, 2])
    np.testing.assert_allclose(scores, [-(0.6**2 + 1.2**2), -9], rtol=1e-5)


def test_prompts_are_averaged_as_directions():
    scores = logits(metajax.contrastive, [[9.0, 0], [0, 1], [-1, 0]], [0, 0, 1], [5.0, 5])
    np.testing.assert_allclose(scores * 0.07, [1, -math.sqrt(0.5)], rtol=1e-5)


def test_without_dimensions_descriptions_stay_as_the_describer_gives_them():
    learner = metajax.contrastive(identity(), identity(), None, sizes=(3, 2))
    params, said = learner.init(KEY), jnp.array([[3.0, 4]])
    np.testing.assert_array_equal(learner.frozen.describe(params, said), said)
    assert learner.frozen.embed(params, jnp.ones((1, 3))).shape == (1, 2)


def test_the_contrastive_loss_by_hand():
    scores = jnp.log(jnp.array([[3.0, 1], [2, 2]]))
    expected = -np.log([3 / 4, 2 / 4, 3 / 5, 2 / 3]).mean()
    assert ops.contrastive_loss(scores, jnp.eye(2, dtype=bool)) == pytest.approx(expected, 1e-5)


def test_a_repeated_caption_pushes_no_image_from_its_twin():
    fits = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]], bool)
    scores = jnp.where(fits, 9.0, -9.0)
    assert np.abs(jax.grad(ops.contrastive_loss)(scores, fits)).max() < 1e-6
    assert np.abs(jax.grad(ops.contrastive_loss)(scores, np.eye(3, dtype=bool))).max() > 0.1


@given(st.integers(0, 999))
def test_a_caption_fits_every_image_that_has_it(seed):
    captions = np.random.default_rng(seed).integers(0, 2, (6, 3, 2))
    captions[::2, 2] = -1
    sampler = data.caption_sampler(np.arange(6.0)[:, None], captions, 4)
    x, chosen, fits = data.sample(sampler, jax.random.key(seed))
    own = captions[np.int32(x[:, 0])]
    np.testing.assert_array_equal(fits, (own[:, :, None] == np.array(chosen)).all(3).any(1))
    assert fits.diagonal().all() and chosen.min() >= 0 and len(np.unique(x)) == 4


@pytest.mark.parametrize("frozen", [(True, True), (False, True)])
def test_embedding_once_changes_neither_training_nor_scores(frozen):
    rng, rngs = np.random.default_rng(0), nnx.Rngs(0)
    encoders = models.MLP(3, (5,), None, rngs=rngs), models.Words(9, 4, rngs=rngs)
    encoders = [models.freeze(e) if f else e for e, f in zip(encoders, frozen, strict=True)]
    learner = metajax.contrastive(*encoders, 4, dropout=0.2)
    plain = dataclasses.replace(learner, frozen=None)
    x, words = rng.random((8, 3), np.float32), rng.integers(2, 9, (8, 2, 3))
    captions = data.caption_sampler(x, words, 4)
    classes = data.described_sampler(data.Classes.from_labels(x, np.arange(8) // 2), words[:4], 3)
    trained, expected = (
        metajax.fit(e, captions, optax.sgd(0.01), 3).params for e in (learner, plain)
    )
    assert_close(trained, expected, 1e-5)
    for sampler in (captions, classes) if all(frozen) else ():
        reports = (metajax.evaluate(e, trained, sampler, 6, plan="vmap") for e in (learner, plain))
        assert_close(*(report.scores for report in reports), 1e-5)


def test_a_classifier_from_attributes_of_ones_own_learner():
    rows = data.Columns((2,))
    described = {"east": [1, 0], "north": [[0, 1], [0.1, 2]], "west": [-1, 0]}
    using = unmapped(metajax.zero_shot)
    classifier = Classifier.zero_shot(described, using, preprocess=rows, describing=rows)
    assert [p.label for p in classifier.predict([[-3, 1], [0, 1]])] == ["west", "north"]
    assert classifier.changed(remove="west").predict([[-3, 1]])[0].label == "north"
    with pytest.raises(MetajaxError, match="takes no examples"):
        classifier.changed([[1, 1]], ["east"])
