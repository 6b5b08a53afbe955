"""`fit`, `evaluate` and the task plans."""

import json
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import zoo
from flax import nnx
from helpers import assert_close, assert_identical, noise_sampler
from hypothesis import given, settings
from hypothesis import strategies as st

import metajax
from metajax import Plan, data, models
from metajax.runs.workloads import WORKLOADS
from metajax.training import updates
from metajax.training.devices import replicate
from metajax.training.plan import choose_plan

KEY = jax.random.key(0)
SINUSOIDS = data.Sinusoids(5, 5)


def small_maml(width=8):
    return metajax.maml(models.MLP(1, [width], rngs=nnx.Rngs(0)))


def drifting(score):
    """Its weight goes up by one an update under SGD at rate 1, whatever the episode is."""

    def loss(params, episode, key):
        return -params.weights + 0 * jnp.sqrt(10 - params.weights), metajax.Aux(
            {}, params.state + 1
        )

    def init(key):
        return metajax.Params(0.5, 0)

    return metajax.Learner(
        init, None, None, loss, lambda params, *_: {"loss": score(params.weights)}
    )


def test_fit_equals_a_loop_by_hand():
    learner, episode = metajax.protonet(zoo.StockConv(nnx.Rngs(0))), noise_sampler(6, 6, 2)(KEY)
    optimizer, params = optax.sgd(0.1, momentum=0.9), learner.init(KEY)
    result = metajax.fit(
        learner, lambda key: episode, optimizer, steps=4, tasks=3, plan="sequential"
    )
    moments, step = optimizer.init(params.weights), metajax.meta_gradient(learner)
    for _ in range(4):
        grads, aux = step(params, jax.tree.map(lambda a: a[None], episode), KEY)
        changes, moments = optimizer.update(grads, moments)
        params = metajax.Params(optax.apply_updates(params.weights, changes), aux.state)
    assert_close(result.params, params, 1e-5)


@pytest.mark.parametrize("plan", ["sequential", Plan(2, 2)])
def test_plans_train_alike(plan):
    trained = (
        metajax.fit(small_maml(), SINUSOIDS, optax.sgd(0.01), 5, 7, plan=p) for p in (plan, "vmap")
    )
    assert_close(*(result.params for result in trained), 1e-5)


@settings(max_examples=200)
@given(st.integers(1, 100), st.integers(1, 4), st.integers(1, 120))
def test_a_plan_covers_the_tasks_and_gives_every_device_some(tasks, devices, width):
    plan = choose_plan(Plan(devices, width), tasks, None)
    rounds = -(-tasks // (plan.devices * plan.width))
    assert plan.devices <= devices and plan.width <= width
    assert rounds == -(-tasks // (devices * width))
    assert (plan.devices - 1) * rounds * plan.width < tasks


@pytest.mark.parametrize(
    ("name", "expected"), [("sinusoid", Plan(1, 25)), ("mini-5w5s", Plan(2, 1))]
)
def test_automatic_plan_follows_size_and_platform(name, expected, monkeypatch):
    workload = WORKLOADS[name]
    learner = workload.learner()
    inputs = (
        learner.loss,
        learner.init(KEY),
        jax.eval_shape(workload.sampler().__call__, KEY),
        KEY,
    )
    assert choose_plan("auto", workload.tasks, *inputs) == expected
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert choose_plan("auto", workload.tasks, *inputs) == Plan(1, workload.tasks)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_training_step_lowers_for_accelerators(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    learner = metajax.maml(models.Conv4(1, 8, 5, rngs=nnx.Rngs(0)), inner_steps=2)
    params, adam = learner.init(KEY), optax.adam(1e-3)
    updater = updates.Updater(learner, data.Glyphs(), adam, params, 4, KEY, "auto")
    state = updates.TrainState(params, adam.init(params.weights))
    traced = updater._run.trace(state, updater._feed.like, updater._key, 0, 1)
    assert "feature_group_count = 4" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_devices_share_one_copy_of_the_data():
    x = jax.device_put(np.zeros(2**21, np.uint8))
    shards = replicate(x, 4).addressable_shards
    assert {shard.data.unsafe_buffer_pointer() for shard in shards} == {x.unsafe_buffer_pointer()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_resuming_is_exact(tmp_path, monkeypatch, number):
    def train(**options):
        schedule = optax.adam(optax.cosine_decay_schedule(0.01, 30))
        options |= {"validate": SINUSOIDS, "validate_episodes": 8, "validate_every": 12}
        return metajax.fit(small_maml(), SINUSOIDS, schedule, 30, 3, plan="sequential", **options)

    unbroken = train()
    monkeypatch.setattr(updates, "_SECONDS_A_CALL", 0)
    with pytest.raises(metajax.Interrupted) as stop:
        train(
            directory=tmp_path, callback=lambda step, _: step == 17 and os.kill(os.getpid(), number)
        )
    resumed = train(directory=tmp_path)
    assert (stop.value.step, stop.value.signal, resumed.history[0]["step"]) == (17, number, 18)
    assert_identical((resumed.params, resumed.last_params), (unbroken.params, unbroken.last_params))


def test_validation_chooses_the_best_step_and_it_survives_a_resume(tmp_path):
    learner = drifting(lambda weight: abs(weight - 4))
    options = {"validate": lambda key: (), "validate_every": 2, "directory": tmp_path}
    for steps in (6, 9):
        result = metajax.fit(learner, lambda key: (), optax.sgd(1.0), steps, 2, **options)
        assert (result.best_step, result.params) == (4, (4.5, 4))
        assert result.last_params == (steps + 0.5, steps)


def test_divergence_stops_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "_SECONDS_A_CALL", 0)
    arguments = (drifting(abs), lambda key: (), optax.sgd(1.0))
    with pytest.raises(metajax.Diverged, match=r"between steps 10 and 11.*at step 10, is kept"):
        metajax.fit(*arguments, 50, directory=tmp_path, checkpoint_seconds=0)
    assert metajax.fit(*arguments, 10, directory=tmp_path).params.weights == 10.5


def test_a_checkpoint_refuses_other_settings_and_newer_formats(tmp_path):
    def train(learner, steps=3, tasks=2):
        return metajax.fit(learner, SINUSOIDS, optax.adam(0.01), steps, tasks, directory=tmp_path)

    first = train(small_maml())
    with pytest.raises(metajax.MetajaxError, match=r"another model.*float32\[8, 1\] there"):
        train(small_maml(width=9))
    with pytest.raises(metajax.MetajaxError, match="tasks=2, not 3"):
        train(small_maml(), tasks=3)
    with pytest.raises(metajax.MetajaxError, match="already trained for 3 steps"):
        train(small_maml(), steps=2)
    assert_identical(train(small_maml()).params, first.params)

    record = tmp_path / "checkpoints/3/record/metadata"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(metajax.MetajaxError, match="format 99"):
        train(small_maml())


def test_test_episodes_depend_only_on_their_key():
    learner = small_maml()
    params = learner.init(KEY)
    few = metajax.evaluate(learner, params, SINUSOIDS, 7, plan="sequential")
    many = metajax.evaluate(learner, params, SINUSOIDS, 411, plan=Plan(3, 4))
    np.testing.assert_allclose(few.scores["mse"], many.scores["mse"][:7], rtol=1e-5)
    assert len(set(many.scores["mse"])) == many.episodes == 411


def test_fixed_episodes_are_scored_once_with_a_known_interval():
    learner = metajax.Learner(
        None, None, None, score=lambda params, episode, key: {"accuracy": episode}
    )
    report = metajax.evaluate(learner, None, data.FixedEpisodes(jnp.array([1.0, 0, 1, 1])))
    # The standard error is 0.25, and Student's t on 3 degrees of freedom is 3.182.
    assert str(report) == "accuracy 75.00% ± 79.56% (4 episodes, non-transductive)"


def test_paired_differences_have_students_interval():
    first, second = (
        metajax.Report({"accuracy": np.array(scores)}, "non-transductive")
        for scores in ([0.1, 0.5, 0.9], [0.2, 0.7, 1.2])
    )
    difference = second.minus(first)
    assert (difference.value, difference.ci95) == pytest.approx((0.2, 4.3027 * 0.1 / 3**0.5), 1e-4)


def test_fit_gives_the_same_weights_with_jit_disabled():
    line = metajax.Model(jnp.ones((1, 1)), lambda w, x, **mode: x @ w)
    job = (metajax.maml(line), metajax.data.Sinusoids(), optax.sgd(0.01), 2)
    with jax.disable_jit():
        eager = metajax.fit(*job)
    assert_close(eager.params.weights, metajax.fit(*job).params.weights, 1e-5)
