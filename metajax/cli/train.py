"""`metajax train`."""

import datetime
import logging
from collections.abc import Sequence
from pathlib import Path

from metajax.cli import process
from metajax.cli.evaluate import print_reports
from metajax.cli.progress import showing_progress
from metajax.runs.config import data_changes, find_config, parse_setting, read_config, task_changes
from metajax.runs.experiment import Experiment
from metajax.runs.folder import RunFolder, describe

_DEFAULTS = {"sinusoid": "maml-sinusoid", "copy": "ntm-copy"}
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
    data_name = str(changes.get("data.name", "sinusoid"))
    path = find_config(name or _DEFAULTS.get(data_name, "maml-images"))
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
            # Matplotlib takes most of a second to import, which the first update need not wait for.
            from metajax.cli import pictures, plots

            if rows := folder.metrics():
                plots.learning_curves(rows, folder.path / "learning-curves.png")

        reports = experiment.test_all(result.params, config)
        summary = describe(reports, config, result.best_step)
        folder.write_result({**summary, "train_seconds": result.train_seconds})
        pictures.draw_all(experiment, result.params, reports, folder.path)

    took = datetime.timedelta(seconds=round(result.train_seconds))
    print(f"Trained {config.train.steps} steps in {took}; step {result.best_step} validated best.")
    print_reports(reports)
    print(f"The result, plots and checkpoints are in {folder.path}")
