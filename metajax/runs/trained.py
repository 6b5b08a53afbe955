"""Trained runs, opened for scoring."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from metajax.errors import MetajaxError
from metajax.models.model import Params
from metajax.runs.config import parse_setting
from metajax.runs.experiment import Experiment
from metajax.runs.folder import RunFolder
from metajax.runs.schema import Config

_START = "@start"


@dataclasses.dataclass(frozen=True)
class Trained:
    """A run's best parameters.

    Attributes:
        experiment: The run as it was trained, so its model keeps its size whatever the task.
        settings: The config that says what to test on.
        step: The step that `params` comes from.
    """

    experiment: Experiment
    settings: Config
    params: Params
    step: int


def open_run(name: str, data: Mapping[str, Any], test: Mapping[str, Any]) -> Trained:
    """Open the folder `name`, or FOLDER@KEY=VALUE@... to change how its learner adapts.

    FOLDER@start gives the learner untrained, with any encoder as it was pretrained.

    `data` and `test` are changes to the config, the second for `settings` alone.
    """
    is_start = name.endswith(_START) and not Path(name).exists()
    name = name.removesuffix(_START) if is_start else name
    path, *options = [name] if Path(name).exists() else name.split("@learner.")
    changes = dict(data) | dict(parse_setting(f"learner.{option}") for option in options)
    if "learner.name" in changes:
        raise MetajaxError(f"{path} was trained as one method. Change only its options.")
    folder = RunFolder(Path(path))
    settings = folder.config(changes | dict(test))
    experiment = Experiment(folder.config(changes), None if is_start else folder.signature())
    if is_start:
        return Trained(
            experiment, settings, experiment.learner.init(jax.random.key(settings.seed)), 0
        )
    return Trained(experiment, settings, *experiment.best_params(folder.path))
