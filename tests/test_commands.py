"""The commands, as a user runs them."""

import json
import random
import signal
import subprocess
import sys
import time

import filelock
import jax
import numpy as np
import pytest
import stand_ins
from helpers import python

from metajax.data.samplers import sample
from metajax.runs.config import find_config, read_config, shipped_configs
from metajax.runs.experiment import Experiment
from metajax.training.checkpoints import Checkpoints

KEY = jax.random.key(0)
SHORT = ["--steps", "40", "--set", "test.episodes=50", "--set", "train.validate_episodes=20"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_train_evaluate_and_refuse_to_change_a_run(command, tmp_path):
    assert "Test mse" in command("train", *SHORT)
    run = tmp_path / "runs/maml-sinusoid"
    names = "adaptation.png checkpoints config.yaml learning-curves.png metrics.jsonl result.json"
    assert {path.name for path in run.glob("[!.]*")} == {
        *names.split(),
        "signature.json",
        "versions.json",
    }
    result, again = (
        json.loads((run / "result.json").read_text()),
        json.loads(command("evaluate", run, "--json")),
    )
    assert result.items() > again.items() and result["train_seconds"] > 0
    assert (again["metric"], again["episodes"], again["protocol"]) == (
        "mse",
        50,
        "non-transductive",
    )

    before = contents(run)
    message = command("train", *SHORT, "--set", "model.width=41", exit_code=1)
    assert "model.width was 40, and is now 41" in message
    assert "more than 39" in command("train", *SHORT, "--steps", "39", exit_code=1)
    with filelock.FileLock(run / ".lock"):
        assert "Another process" in command("train", *SHORT, exit_code=1)
    assert contents(run) == before


def test_a_classifier_is_scored_at_other_ways_or_refuses_them(command, tmp_path):
    options = [
        "--data",
        "glyphs",
        "--set",
        "model.name=mlp",
        "--set",
        "model.width=8",
        "--out",
        "run",
    ]
    command("train", *options, *SHORT)
    fewer = json.loads(command("evaluate", "run", "--ways", "3", "--episodes", "9", "--json"))
    assert (fewer["metric"], fewer["ways"], fewer["episodes"]) == ("accuracy", 3, 9)
    assert "6 ways, but the model has 5" in command("evaluate", "run", "--ways", "6", exit_code=1)


def settings(*changes):
    return [word for change in changes for word in ("--set", change)]


def is_picture(path):
    return path.read_bytes().startswith(b"\x89PNG")


TINY = [
    *SHORT,
    "--data",
    "glyphs",
    *settings("model={name: mlp, width: 8, depth: 1}", "train.tasks=1"),
]


def test_compare_pairs_runs_on_the_first_ones_episodes(command, tmp_path):
    odd = "$_$ *?@1"
    command("train", "protonet-images", *TINY, "--out", "a", *settings("test.also=[{ways: 7}]"))
    command(
        "train",
        "protonet-images",
        *TINY,
        "--out",
        odd,
        *settings("test.seed=1", "learner.name=proto-maml"),
    )
    result = json.loads((tmp_path / "a/result.json").read_text())
    assert result["metrics"]["accuracy_ways7"] < result["value"]
    assert result["intervals"]["accuracy"] == result["ci95"]

    names = ["a", odd, f"{odd}@learner.test_steps=0"]
    first, other, unadapted = json.loads(command("compare", *names, "--json"))["runs"]
    assert (first["value"], first["difference"]) == (result["value"], None)
    assert other["difference"] == pytest.approx(other["value"] - first["value"])
    assert other["difference_ci95"] < np.hypot(first["ci95"], other["ci95"])
    assert unadapted["value"] != other["value"]
    # The same run under another name differs by nothing on any episode.
    assert "+0.00% ± 0.00%" in (table := command("compare", odd, f"./{odd}")) and odd in table
    assert is_picture(tmp_path / "runs/compare.png") and is_picture(tmp_path / "a/episode.png")


@pytest.mark.slow
def test_mann_reports_sights_and_episodes_with_pictures(command, tmp_path):
    small = settings("learner={name: mann, units: 8, rows: 9, width: 4}", "task.sights=3")
    assert "By sight, 1: " in command("train", "mann-omniglot", *TINY, *small, "--out", "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["metric"], result["value"]) == ("sight_2", result["metrics"]["sight_2"])
    assert {"sight_3", "accuracy_shots1"} < set(result["metrics"])
    assert all(is_picture(tmp_path / f"run/{name}.png") for name in ("episode", "sights", "memory"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "changes", "metric", "picture"),
    [
        ("maml-navigation", ["model.depth=0", "learner.trajectories=2"], "return_1", "paths"),
        (
            "arc-omniglot",
            [
                "data={name: glyphs, image_size: 8}",
                "task={pairs: true}",
                "model.width=[]",
                "learner={name: arc, glimpses: 1, units: 4}",
                "test.also=[]",
            ],
            "accuracy",
            "glimpses",
        ),
    ],
)
def test_paths_and_glimpses_are_drawn(command, tmp_path, config, changes, metric, picture):
    options = settings(*changes, "train.tasks=1", "train.plan=vmap")
    assert f"Test {metric}" in command("train", config, *SHORT, *options, "--out", "run")
    assert is_picture(tmp_path / f"run/{picture}.png")


@pytest.mark.slow
def test_the_ntm_learns_to_copy_twice_what_it_trained_on(tmp_path):
    # Its own process has the compiler's optimisations, which this much training repays.
    options = [*SHORT, "--steps", "1500", *settings("train.validate_every=1500")]
    python("-m", "metajax.train", "ntm-copy", *options, cwd=tmp_path, check=True)
    metrics = json.loads((tmp_path / "runs/ntm-copy/result.json").read_text())["metrics"]
    # Guessing gets 80 and 160 wrong, and the LSTM without its memory about 50 at length 20.
    # How near zero so short a run ends depends on the CPU's rounding.
    assert metrics["wrong_bits"] < 10 and metrics["wrong_bits_length40"] < 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train maml-omniglot", "Did you mean 'maml-omniglot-5w1s'"),
        ("train --set train.stpes=3", "Did you mean 'train.steps'"),
        ("train --data data", "holds no images"),
        ("train --out data", "holds other files"),
        ("train protonet-images --data sinusoid", "is regression"),
        ("train maml-omniglot-5w1s", "images_background.zip some other way"),
        ("train maml-omniglot-5w1s --data nowhere", "does not exist"),
        ("train maml-omniglot-5w1s --data data --ways 9", "needs 9 classes"),
        ("train maml-omniglot-5w1s --data data --shots 2", "has 3 examples"),
        ("train protonet-images --set task.sights=3", "cannot learn from streams"),
        ("train ntm-copy --data glyphs", "ntm and the copy task need each other"),
        ("train maml-navigation --data glyphs", "maml-rl and the navigation task need each other"),
        ("train zeroshot-awa --data glyphs", "needs descriptions"),
        ("train protonet-images --set task.pairs=true", "cannot judge pairs"),
        ("train contrastive-captions", "Say where, with --data"),
        ("predict data x.png --name cat --name dog", "is not a run"),
        ("train baseline-cifar-fs --data glyphs", "pretrains on fixed classes"),
        ("train protonet-images --set model.width=[8,8]", "one width or four"),
        ("train protonet-images --set task.families=1", "have no families"),
        ('train mann-omniglot --data glyphs --set test.also=[{"ways":6}]', "labels name 5"),
        ("train --out runs/[v2]", "has a [ or a backslash"),
        ("evaluate data", "is not a run"),
        ("compare data", "two or more runs"),
        ("compare data nowhere", "is not a run"),
        ("bench ntm-copy --ways 3", "Leave out --ways"),
        ("bench sinus", "Did you mean 'sinusoid'"),
        ("bench --tasks 0", "tasks must be at least 1"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(command, tmp_path, arguments, message):
    before = contents(stand_ins.omniglot(tmp_path / "data"))
    assert message in command(*arguments.split(" "), exit_code=1).splitlines()[-1]
    assert contents(tmp_path) == before


def test_a_diverging_run_says_so_and_keeps_a_checkpoint(command):
    message = command("train", *SHORT, "--set", "train.learning_rate=1e12", exit_code=1)
    assert "diverged" in message and "checkpoint, at step" in message
    assert "Test mse" in command("evaluate", "runs/maml-sinusoid")


@pytest.mark.slow
def test_the_default_command_beats_the_papers_sinusoid_error(tmp_path, monkeypatch):
    # This one run has the code generator that users get.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert python("-m", "metajax.train", cwd=tmp_path).returncode == 0
    result = json.loads((tmp_path / "runs/maml-sinusoid/result.json").read_text())
    assert result["shots"] == 5 and result["value"] + result["ci95"] < 0.35


@pytest.mark.slow
def test_runs_killed_at_random_moments_end_with_the_same_weights(tmp_path):
    options = [*SHORT, "--steps", "400", "--set", "train.checkpoint_seconds=0"]
    options += ["--set", "train.plan=sequential"]
    assert python("-m", "metajax.train", *options, "--out", tmp_path / "alone").returncode == 0

    run, rng = tmp_path / "killed", random.Random(0)

    def logged():
        return (
            (run / "metrics.jsonl").read_text().count("\n")
            if (run / "metrics.jsonl").exists()
            else 0
        )

    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        arguments, seen = [sys.executable, "-m", "metajax.train", *options, "--out", run], logged()
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as child:
            while logged() < seen + 2 and child.poll() is None:
                time.sleep(0.005)
            # Most of this run's time goes into writing checkpoints, so kills land there.
            time.sleep(rng.uniform(0, 0.15))
            child.send_signal(number)
            errors = child.communicate()[1]
        if number == signal.SIGTERM:
            assert child.returncode == 143 and "same command to resume" in errors
        else:
            assert child.returncode == -signal.SIGKILL
    assert python("-m", "metajax.train", *options, "--out", run).returncode == 0

    def stored(folder):
        checkpoints = Checkpoints(folder, read_only=True)
        return checkpoints._load(arrays=checkpoints._args.StandardRestore())["arrays"]

    jax.tree.map(np.testing.assert_array_equal, stored(run), stored(tmp_path / "alone"))
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps)) and steps[-1] == 400


@pytest.mark.slow
def test_bench_reports_a_users_shape(tmp_path):
    shape = ["sinusoid", "--tasks", "3", "--laps", "1"]
    finished = python("-m", "metajax", "bench", *shape, "--json", cwd=tmp_path)
    (row,) = json.loads(finished.stdout)["workloads"].values()
    for figures in (row["exact"], row["first-order"]):
        assert figures["tasks_per_second"] * figures["milliseconds_per_update"] == pytest.approx(
            3e3
        )
        assert figures["compile_seconds"] > 0 and figures["peak_megabytes"] > 0
    assert (tmp_path / "runs/bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def mini_imagenet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mini")
    stand_ins.mini_imagenet(folder, classes=30, each=20)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in shipped_configs() if "mini-imagenet" in name])
def test_the_papers_configs_run_on_stand_in_images(name, mini_imagenet):
    changes = {"data.path": str(mini_imagenet), "train.steps": 1, "train.validate_episodes": 2}
    experiment = Experiment(read_config(find_config(name), changes))
    # At full size, check every shape. Running is left to a narrower network on smaller images.
    episode = sample(experiment.train_sampler(), KEY)
    params = jax.eval_shape(experiment.learner.init, KEY)
    assert episode.query.x.shape[1:] == (84, 84, 3)
    assert jax.eval_shape(experiment.learner.loss, params, episode, KEY)[0].shape == ()
    if name.endswith("1shot") and name.startswith(("maml-", "matching", "protonet")):
        changes |= {"model.width": 8, "data.image_size": 16}
        result = Experiment(read_config(find_config(name), changes)).trainer()(None, None)
        assert 0 <= result.history[-1]["validation_accuracy"] <= 1 < result.history[-1]["loss"]
