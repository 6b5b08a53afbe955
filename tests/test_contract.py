"""Every learner keeps the contract, and the contract catches those that do not."""

import jax
import jax.numpy as jnp
import optax
import pytest
import zoo
from flax import nnx
from helpers import noise_sampler

import metajax
from metajax import data, models
from metajax.runs.methods import METHODS, takes_encoder
from metajax.testing import check_learner


def test_maml_and_protonet_on_conv4_under_every_plan():
    glyphs = data.Glyphs(3, 2, 2, image_size=17)
    check_learner(metajax.maml(models.Conv4(1, 8, 3, image_size=17, rngs=nnx.Rngs(0))), glyphs)
    encoder = models.Conv4(1, [8, 4, 6, 8], 5, image_size=17, rngs=nnx.Rngs(0))
    check_learner(metajax.protonet(encoder), glyphs, plans=["vmap", metajax.Plan(4, 1, split=2)])


def batches(key):
    return noise_sampler(4, ways=5)(key).support


STREAMS, MEMORY = data.shuffled(noise_sampler(4)), {"units": 8, "rows": 9, "width": 4, "heads": 2}
# A method's name, its options, and its training episodes if they are not the usual ones.
VARIANTS = [
    ("baseline", {"classes": 5, "layers": 1, "test_steps": 2}, batches),
    ("baseline", {"classes": 5, "layers": 2, "test_steps": 2}, batches),
    ("anil", {"inner_steps": 2}, None),
    ("imaml", {"inner_steps": 2}, None),
    ("maml", {"inner_optimizer": "momentum", "adapt": "layers"}, None),
    ("mamlpp", {"inner_steps": 2, "test_steps": 3, "first_order_updates": 1}, None),
    ("metasgd", {}, None),
    ("reptile", {"inner_steps": 3, "batch_size": 4}, None),
    ("lstm", {"inner_steps": 2, "units": 3}, None),
    ("mann", {"ways": 3, **MEMORY}, None),
    ("mann", {"labels": "letters", "addressing": "ntm", "matching_weight": 1, **MEMORY}, STREAMS),
    ("matching", {"full_context": True}, None),
    ("metanet", {"ways": 3, "width": 6, "units": 4, "chunks": 2}, None),
    ("ntm", {"outputs": 8, **MEMORY}, data.Copies(3, 1)),
    ("proto-maml", {}, None),
    ("protonet", {"distance": "mahalanobis"}, None),
    ("protonet", {"inner_steps": 1}, None),
    ("siamese", {}, None),
    ("triplet", {}, None),
]


def dense(inputs=4, outputs=None):
    return models.MLP(inputs, (6,), outputs, rngs=nnx.Rngs(0))


def captioned(key):
    return metajax.Captioned(*jax.random.normal(key, (2, 3, 4)), jnp.eye(3, dtype=bool))


MAPS = {"shape": (3, 2, 1), "glimpses": 1, "glimpse_size": 2, "units": 4, "context_units": 2}
# A method that takes other models or tasks, its arguments, and its training and test episodes.
OTHERS = {
    "arc": (lambda: {"encoder": dense(), **MAPS}, noise_sampler(4), None),
    "contrastive": (
        lambda: {"encoder": dense(), "describer": dense(), "dimensions": 5},
        captioned,
        noise_sampler(4),
    ),
    "maml-rl": (lambda: {"policy": dense(2, 2), "trajectories": 3, "epochs": 2}, data.goals, None),
    "zeroshot": (
        lambda: {"encoder": dense(), "describer": dense(), "dimensions": 5},
        noise_sampler(4),
        None,
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_methods_of_other_models_and_tasks(name):
    arguments, sampler, tested = OTHERS[name]
    learner = METHODS[name](**arguments())
    check_learner(learner, sampler, test_sampler=tested, plans=[metajax.Plan(2, 2)])


@pytest.mark.parametrize(("name", "options", "training"), VARIANTS)
def test_every_method_that_configs_can_name(name, options, training):
    assert {name for name, *_ in VARIANTS} | set(OTHERS) == set(METHODS)
    model = dense(4, None if takes_encoder(METHODS[name]) else 3)
    learner = METHODS[name](9 if name == "ntm" else model, **options)
    tested = noise_sampler(4) if training and name != "ntm" else None
    sampler = training or noise_sampler(4)
    check_learner(learner, sampler, test_sampler=tested, plans=[metajax.Plan(2, 2)])


def maml(model, **options):
    return metajax.maml(model, optax.sgd(0.1), **options)


def stock():
    return zoo.StockConv(nnx.Rngs(0))


def linen_conv(rate=0.0):
    return zoo.linen_model(zoo.LinenConv(rate), 6, 6, 2, train=False)


CASES = {
    "first-order": (lambda: maml(stock(), inner_steps=2, gradient="first-order"), (6, 6, 2)),
    "transductive": (lambda: maml(stock(), transductive=True), (6, 6, 2)),
    "nnx batch norm": (lambda: maml(stock(), inner_steps=2, test_steps=3), (6, 6, 2)),
    "nnx dropout": (lambda: maml(zoo.WithDropout(nnx.Rngs(0))), (4,)),
    "nnx recurrence, attention": (lambda: maml(zoo.Recurrent(nnx.Rngs(0))), (3, 4)),
    "linen batch norm, dropout": (lambda: maml(linen_conv(0.3)), (6, 6, 2)),
    "linen recurrence, attention": (
        lambda: maml(zoo.linen_model(zoo.LinenRecurrent(), 3, 4)),
        (3, 4),
    ),
    "plain function": (lambda: maml(zoo.plain_with_batch_norm()), (4,)),
    "protonet, nnx": (lambda: metajax.protonet(stock()), (6, 6, 2)),
    "protonet, linen": (lambda: metajax.protonet(linen_conv()), (6, 6, 2)),
}


@pytest.mark.parametrize("case", CASES)
def test_users_own_models(case):
    make, shape = CASES[case]
    check_learner(make(), noise_sampler(*shape), plans=[metajax.Plan(2, 2)])


def test_regression():
    check_learner(maml(models.MLP(rngs=nnx.Rngs(0))), data.Sinusoids(5, 5), plans=["auto"])


def nearest_mean(*, uses_mask=True, centres_queries=False, has_dead_weight=False):
    def init(key):
        weights = {"map": jax.random.normal(key, (4, 4))}
        return metajax.Params(weights | ({"dead": jnp.ones(2)} if has_dead_weight else {}))

    def adapt(params, support, key=None):
        embeddings, mask = support.x @ params.weights["map"], support.mask if uses_mask else None
        return metajax.ops.prototypes(embeddings, support.y, support.ways, mask)[0]

    def predict(params, adapted, x):
        x = x - x.mean(0) if centres_queries else x
        return -metajax.ops.squared_distances(x @ params.weights["map"], adapted)

    return metajax.Learner(init, adapt, predict)


def test_three_functions_make_a_learner():
    check_learner(nearest_mean(), noise_sampler(4))


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ({"uses_mask": False}, "padding"),
        ({"centres_queries": True}, "A query alone"),
        ({"has_dead_weight": True}, "No gradient reaches .*dead"),
    ],
)
def test_faults_are_caught(fault, rule):
    with pytest.raises(AssertionError, match=rule):
        check_learner(nearest_mean(**fault), noise_sampler(4), plans=[])
