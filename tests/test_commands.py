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
from typer.testing import CliRunner

from metajax.cli import app, process
from metajax.training.checkpoints import Checkpoints

SHORT = ["--steps", "40", "--set", "test.episodes=50", "--set", "train.validate_episodes=20"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in this process, without changing its JAX settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "set_up", lambda: None)

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else result.stdout

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_train_evaluate_and_refuse_to_change_a_run(command, tmp_path):
    assert "Test mse" in command("train", *SHORT)
    run = tmp_path / "runs/maml-sinusoid"
    names = "adaptation.png checkpoints config.yaml learning-curves.png metrics.jsonl result.json"
    assert {path.name for path in run.glob("[!.]*")} == {*names.split(), "versions.json"}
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train maml-omniglot", "Did you mean 'maml-omniglot-5w1s'"),
        ("train --set train.stpes=3", "Did you mean 'train.steps'"),
        ("train --data data", "reads no files"),
        ("train --out data", "holds other files"),
        ("train protonet-images --data sinusoid", "is regression"),
        ("train maml-omniglot-5w1s", "images_background.zip some other way"),
        ("train maml-omniglot-5w1s --data nowhere", "does not exist"),
        ("train maml-omniglot-5w1s --data data --ways 9", "needs 9 classes"),
        ("train maml-omniglot-5w1s --data data --shots 2", "has 3 examples"),
        ("evaluate data", "is not a run"),
        ("bench sinus", "Did you mean 'sinusoid'"),
        ("bench --tasks 0", "tasks must be at least 1"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(command, tmp_path, arguments, message):
    before = contents(stand_ins.omniglot(tmp_path / "data"))
    assert message in command(*arguments.split(), exit_code=1).splitlines()[-1]
    assert contents(tmp_path) == before


def test_a_diverging_run_says_so_and_keeps_a_checkpoint(command):
    message = command("train", *SHORT, "--set", "train.learning_rate=1e12", exit_code=1)
    assert "diverged" in message and "checkpoint, at step" in message
    assert "Test mse" in command("evaluate", "runs/maml-sinusoid")


@pytest.mark.slow
def test_the_default_command_beats_the_papers_sinusoid_error(tmp_path):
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
