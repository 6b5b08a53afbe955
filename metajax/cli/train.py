"""`metajax train`."""

import datetime
import logging
from collections.abc import Sequence
from pathlib import Path

from metajax.cli import plots, process
from metajax.cli.progress import showing_progress
from metajax.runs.config import data_changes, find_config, parse_setting, read_config, task_changes
from metajax.runs.experiment import Experiment
from metajax.runs.folder import RunFolder, describe

_logger = logging.getLogger("metajax")


def run(
    name: str | None,
    data: str | None,
    out: Path | None,
    steps: int | None,
    seed: int | None,
    ways: int | None,
    shots: int | None,
    settings: Sequence[str],
) -> None:
    process.set_up()
    changes = data_changes(data) | task_changes(ways, shots)
    changes |= {key: v for key, v in {"train.steps": steps, "seed": seed}.items() if v is not None}
    changes |= dict(map(parse_setting, settings))
    names_images = changes.get("data.name", "sinusoid") != "sinusoid"
    path = find_config(name or ("maml-images" if names_images else "maml-sinusoid"))
    config = read_config(path, changes)
    experiment = Experiment(config)
    train = experiment.trainer()
    folder = RunFolder(out or Path("runs", path.stem))

    with folder.training(config) as first:
        _logger.info(
            "%s %s", f"Resuming at step {first} in" if first else "Training in", folder.path
        )
        try:
            with showing_progress(first, config.train.steps, config.train.tasks) as show:

                def callback(step: int, metrics: dict[str, float]) -> None:
                    folder.log(step, metrics)
                    show(step, metrics)

                result = train(folder.path, callback)
        finally:
            if rows := folder.metrics():
                plots.learning_curves(rows, folder.path / "learning-curves.png")

        report = experiment.test(result.params)
        summary = describe(report, config, result.best_step)
        folder.write_result({**summary, "train_seconds": result.train_seconds})
        if experiment.dataset.is_regression:
            picture = folder.path / "adaptation.png"
            plots.sinusoid_adaptation(experiment.learner, result.params, config.task.shots, picture)

    took = datetime.timedelta(seconds=round(result.train_seconds))
    print(f"Trained {config.train.steps} steps in {took}; step {result.best_step} validated best.")
    print(f"Test {report}")
    print(f"The result, plots and checkpoints are in {folder.path}")
