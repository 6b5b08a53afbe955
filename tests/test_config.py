"""Reading configs."""

import importlib.metadata

import pytest

from metajax import MetajaxError
from metajax.runs import methods
from metajax.runs.config import (
    find_config,
    parse_setting,
    read_config,
    shipped_configs,
    task_changes,
)
from metajax.runs.recipe import build_augmentation, build_optimizer
from metajax.runs.schema import Augment, Train


def test_inputs_count_as_fixed_unless_an_augmentation_is_asked_for():
    assert build_augmentation(Augment()) is None
    assert callable(build_augmentation(Augment(flip=True)))


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_are_named_after_their_method(name):
    assert name.startswith(read_config(find_config(name)).learner["name"].removesuffix("-rl"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.learnig_rate=1", "Did you mean 'train.learning_rate'"),
        ("trian.steps=1", "Did you mean 'train'"),
        ("steps=1", "Did you mean 'train.steps'"),
        ("data.augment.flipp=true", "Did you mean 'data.augment.flip'"),
        ("learner.inner_step=1", "Did you mean 'learner.inner_steps'"),
        ("learner.name=mmal", "Did you mean 'maml'"),
        ("learner.gradient=second", "learner.gradient should be 'exact' or 'first-order'"),
        ("train.tasks=0", "train.tasks should be greater than or equal to 1, not 0"),
        ("train.learning_rate=.nan", "finite"),
        ("train=3", "train should be a mapping"),
        ("train.steps", "KEY=VALUE"),
        ("train.steps=[", "not valid YAML"),
    ],
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(MetajaxError, match=message):
        read_config(find_config("maml-sinusoid"), dict([parse_setting(setting)]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = "# café\r\n\r\nmodel:\r\ntrain:\r\n  learning_rate: 3e-4\r\n  steps: 1e4\r\n"
    (tmp_path / "mine.yml").write_bytes(text.encode(encoding))
    train = read_config(tmp_path / "mine.yml").train
    assert (train.learning_rate, train.steps) == (3e-4, 10_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {steps: 1}\ntrain: {tasks: 2}", "line 2: 'train' is repeated"),
        ("seed: !!python/name:os.getpid", "not valid YAML"),
        ("", "should hold sections"),
    ],
)
def test_ambiguous_files_are_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MetajaxError, match=message):
        read_config(tmp_path / "mine.yaml")


def test_ways_and_shots_apply_to_training_too(tmp_path):
    (tmp_path / "mine.yaml").write_text("task: {train_ways: 60, train_shots: 3}")
    task = read_config(tmp_path / "mine.yaml", task_changes(20, None)).task
    assert (task.ways, task.train_ways, task.train_shots) == (20, None, 3)


def installed_method(encoder, temperature: float = 1.0):
    raise NotImplementedError


def test_an_entry_point_adds_a_method(monkeypatch):
    entry = importlib.metadata.EntryPoint(
        "mine", "test_config:installed_method", "metajax.learners"
    )
    entries = importlib.metadata.EntryPoints([entry])
    monkeypatch.setattr(importlib.metadata, "entry_points", entries.select)
    assert methods.resolve_learner({"name": "mine"}) == {"name": "mine", "temperature": 1.0}
    with pytest.raises(MetajaxError, match=r"learner\.temperature should be a valid number"):
        methods.resolve_learner({"name": "mine", "temperature": "hot"})


def test_the_rate_halves_and_gradients_are_clipped():
    train = Train(learning_rate=1, schedule="constant", halve_every=2, clip_value=1)
    optimizer, steps = build_optimizer(train), []
    moments = optimizer.init(0.0)
    # Adam's step is the rate itself while the gradient, once clipped, stays the same.
    for gradient in (1.0, 5.0, 9.0, 2.0, 3.0):
        step, moments = optimizer.update(gradient, moments, 0.0)
        steps.append(-float(step))
    assert steps == pytest.approx([1, 1, 0.5, 0.5, 0.25], rel=1e-4)
