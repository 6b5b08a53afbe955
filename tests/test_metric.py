"""The mathematics of the metric learners, against values worked by hand or by brute force."""

import dataclasses
import itertools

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
    identity,
    noise_sampler,
    random_like,
)
from hypothesis import given
from hypothesis import strategies as st

import metajax
from metajax import Episode, Examples, MetajaxError, Pairs, models, ops
from metajax.models.layers import in_last_layers

KEY = jax.random.key(0)
SUPPORT = Examples(jnp.array([[1.0, 0], [0, 2], [-3, 0]]), jnp.array([0, 0, 2]), ways=3)


def answer(learner, support, x, params=None):
    params = learner.init(KEY) if params is None else params
    return jax.jit(lambda p: learner.predict(p, learner.adapt(p, support), jnp.array(x)))(params)


def small(features=4):
    return models.MLP(4, (6,), features, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(
    ("distance", "logits"),
    [
        ("euclidean", [-3.25, -np.inf, -25]),
        ("mahalanobis", [-3.25, -np.inf, -25]),
        ("cosine", [10 / 5**0.5, -np.inf, -10]),
        (lambda a, b: jnp.abs(a - b).sum(), [-2.5, -np.inf, -5]),
    ],
)
def test_protonet_distances(distance, logits):
    learner = metajax.protonet(identity(), distance, features=2)
    np.testing.assert_allclose(answer(learner, SUPPORT, [[2.0, 0]])[0], logits, 1e-5)


def test_mahalanobis_is_the_quadratic_form():
    points, centres, factor = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)
    gaps = points[:, None] - centres
    expected = np.einsum("nmi,ij,nmj->nm", gaps, factor @ factor.T, gaps)
    assert_close(ops.mahalanobis_distances(points, centres, factor), expected, 1e-5)


def test_matching_sums_attention_by_class():
    attention = np.exp(10 * np.array([0.6, 0.8, -0.6]))
    expected = np.array([attention[:2].sum(), 0, attention[2]]) / attention.sum()
    shares = np.exp(answer(metajax.matching_net(identity()), SUPPORT, [[3.0, 4]]))
    np.testing.assert_allclose(shares[0], expected, 1e-5)


def test_a_distant_class_keeps_its_log_share_and_gradient():
    def log_share(scores):
        return ops.class_attention(scores, jnp.array([0, 1]), 3)[0, 1]

    value, grad = jax.value_and_grad(log_share)(jnp.array([[500.0, -500]]))
    assert (value, grad.tolist()) == (-1000, [[-1, 1]])


def test_full_context_depends_on_the_support_set_but_not_its_order():
    learner, (support, query) = metajax.matching_net(small(), True), noise_sampler(4)(KEY)
    backwards = Examples(support.x[::-1], support.y[::-1], ways=3)
    assert_close(answer(learner, backwards, query.x), answer(learner, support, query.x), 1e-5)
    other = dataclasses.replace(support, x=support.x.at[0].add(1))
    first, second = (learner.adapt(learner.init(KEY), each).x for each in (support, other))
    assert jnp.abs(first[:, None] - second).sum(2).min() > 1e-5


@pytest.mark.parametrize(
    ("learner", "logits"),
    [
        (metajax.siamese(identity(), "l1", features=2), [0, -np.inf, -20]),
        (metajax.siamese(identity(), "cosine"), [5, -np.inf, -15]),
        (metajax.triplet(identity(), margin=0.5), [0, -np.inf, -8]),
    ],
)
def test_the_most_similar_example_decides(learner, logits):
    np.testing.assert_allclose(answer(learner, SUPPORT, [[2.0, 0]])[0], logits, atol=1e-5)


def test_siamese_on_an_episode_is_siamese_on_its_pairs():
    learner, episode = metajax.siamese(small()), noise_sampler(4)(KEY)
    x, y = (jnp.concatenate([getattr(part, name) for part in episode]) for name in "xy")
    first, second = np.triu_indices(len(y), 1)
    pairs, loss = Pairs(x[first], x[second], y[first] == y[second]), jax.jit(learner.loss)
    assert_close(*(loss(learner.init(KEY), each, KEY)[0] for each in (pairs, episode)), 1e-5)


def test_like_and_unlike_pairs_count_for_half_each():
    same = jnp.array([True, False, False, False])
    loss = ops.pair_loss(jnp.array([0.0, -99, -99, -99]), same, ~same)
    assert loss == pytest.approx(np.log(2) / 2)


@pytest.mark.parametrize("weight", [0.5, 1, 10])
def test_weighing_unlike_pairs_leaves_the_best_log_odds_alone(weight):
    # The first logit covers 3/4 of the like pairs and 1/4 of the unlike ones, so its odds are 3.
    same, kinds = jnp.arange(8) < 4, jnp.array([0, 0, 0, 1, 0, 1, 1, 1])
    slopes = jax.grad(lambda logits: ops.pair_loss(logits[kinds], same, ~same, weight))
    np.testing.assert_allclose(slopes(jnp.log(jnp.array([3, 1 / 3]))), 0, atol=1e-6)


@given(st.integers(0, 2**31), st.floats(0.1, 3))
def test_triplet_loss_equals_brute_force_mining(seed, margin):
    rng = np.random.default_rng(seed)
    # Whole numbers make ties, where a negative is not beyond the positive.
    distances, y = rng.integers(0, 5, (7, 7)).astype(np.float32), rng.integers(0, 3, 7)
    mask, losses = rng.random(7) < 0.8, []
    for a, p in itertools.permutations(np.flatnonzero(mask), 2):
        negatives = distances[a, mask & (y != y[a])]
        if y[a] == y[p] and negatives.size:
            mined = min(negatives[negatives > distances[a, p]], default=negatives.max())
            losses.append(max(0, distances[a, p] - mined + margin))
    loss = jax.jit(ops.triplet_loss)(distances, y, margin, mask)
    assert loss == pytest.approx(np.mean(losses or 0), abs=1e-5)


def test_proto_maml_at_zero_steps_is_protonet():
    def outcome(learner):
        params, episode = learner.init(KEY), noise_sampler(6, 6, 2)(KEY)

        def loss(weights):
            return learner.loss(params._replace(weights=weights), episode, KEY)

        logits = answer(learner, episode.support, episode.query.x)
        (value, aux), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(params.weights)
        return value, aux.state, grads, jax.nn.log_softmax(logits)

    encoder = zoo.StockConv(nnx.Rngs(0))
    both = metajax.proto_maml(encoder, inner_steps=0), metajax.protonet(encoder)
    for ours, expected in zip(*map(outcome, both), strict=True):
        assert_close(ours, expected, 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: metajax.protonet(small(), "mahalanobis"),
        lambda: metajax.proto_maml(small(), optax.sgd(0.1), inner_steps=2),
        lambda: metajax.matching_net(small(), full_context=True),
        lambda: metajax.siamese(small()),
        lambda: metajax.triplet(small()),
    ],
)
def test_gradients_match_finite_differences(make, float64):
    assert_gradient_matches_differences(make(), noise_sampler(4)(KEY))


@pytest.mark.parametrize(
    "learner",
    [
        metajax.protonet(small(), lambda a, b: 1 - a @ b / jnp.linalg.norm(b)),
        metajax.protonet(small(), "cosine"),
        metajax.matching_net(small()),
        metajax.proto_maml(small()),
    ],
)
def test_a_class_with_no_example_leaves_gradients_finite(learner):
    episode = Episode(*(dataclasses.replace(part, ways=4) for part in noise_sampler(4)(KEY)))
    grads = jax.jit(jax.grad(lambda p: learner.loss(p, episode, KEY)[0]))(learner.init(KEY))
    assert all(np.isfinite(grad).all() for grad in jax.tree.leaves(grads))


class Misnamed(nnx.Module):
    def __init__(self, rngs):
        self.z, self.m, self.a = (nnx.Linear(4, 4, rngs=rngs) for _ in range(3))

    def __call__(self, x):
        return self.a(jnp.tanh(self.m(jnp.tanh(self.z(x)))))


@pytest.mark.parametrize(("layers", "changed"), [(2, "a"), (3, "am"), ("all", "amz")])
def test_fine_tuning_changes_the_layers_that_run_last(layers, changed):
    learner = metajax.baseline(Misnamed(nnx.Rngs(0)), 7, layers, steps=2, features=4)
    params = learner.init(KEY)
    tuned = jax.jit(learner.adapt)(params, noise_sampler(4)(KEY).support).weights
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), tuned, params.weights.model)
    assert moved == {name: dict.fromkeys(("kernel", "bias"), name in changed) for name in "amz"}


def test_a_convolutional_layer_includes_its_batch_norm():
    model = metajax.from_nnx(models.Conv4(1, 2, image_size=16, rngs=nnx.Rngs(0)))

    @jax.jit
    def apply(weights):
        params = model.initial._replace(weights=weights)
        return model.run(params, jnp.ones((1, 16, 16, 1)), normalization="stored")[0]

    assert in_last_layers(apply, model.initial.weights, 1) == [False] * 9 + [True] * 3


def test_the_plain_baseline_is_nearest_centroid_on_the_sphere():
    logits = answer(metajax.baseline(identity(), 7, features=2), SUPPORT, [[2.0, 0]])[0]
    assert logits[0] - logits[2] == pytest.approx(9 * (4 - 0.5)) and logits[1] == -np.inf


def test_trained_weights_go_back_into_the_users_module():
    encoder = metajax.from_nnx(small())
    params = random_like(metajax.protonet(encoder, "mahalanobis").init(KEY))
    restored = nnx.to_pure_dict(nnx.state(encoder.restore(params), nnx.Param))
    assert_identical(restored, params.weights.model)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: metajax.protonet(identity(), "cosin"), "Did you mean 'cosine'"),
        (lambda: metajax.siamese(identity()), "features="),
        (lambda: metajax.triplet(identity(), 0), "margin must be above 0"),
        (lambda: answer(metajax.siamese(identity(), features=3), SUPPORT, [[0, 0]]), "features=2"),
        (lambda: answer(metajax.protonet(identity(), jnp.add), SUPPORT, [[0, 0]]), "one number"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(MetajaxError, match=message):
        mistake()
