"""`metajax train`."""

import datetime
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metajax.cli import process
from metajax.cli.evaluate import print_reports
from metajax.cli.progress import showing_progress
from metajax.data import attributes, captions, own, own_sets
from metajax.runs.config import data_changes, find_config, parse_setting, read_config, task_changes
from metajax.runs.experiment import Experiment
from metajax.runs.folder import RunFolder, describe
from metajax.runs.schema import Columns, validated

_FOR_NAMES = {"sinusoid": "maml-sinusoid", "copy": "ntm-copy", "clinc150": "protonet-clinc150"}
_FOR_NAMES |= dict.fromkeys(("banking77", "snips"), "protonet-intents")
_FOR_NAMES |= dict.fromkeys(captions.NAMES, "contrastive-ucm")
_FOR_NAMES |= dict.fromkeys(attributes.NAMES, "zeroshot-awa")
_FOR_NAMES |= {"navigation": "maml-navigation", "ptb": "matching-ptb"}
_FOR_KINDS = {"images": "protonet-images", "text": "protonet-intents", "numbers": "protonet-table"}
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
    path = find_config(name or _usual_config(changes))
    config = read_config(path, changes)
    experiment = Experiment(config)
    train = experiment.trainer()
    folder = RunFolder(out or Path("runs", path.stem))

    with folder.training(config, experiment.signature) as first:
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


def _usual_config(changes: dict[str, Any]) -> str:
    """The config for the data that the options name."""
    name, path = changes.get("data.name"), changes.get("data.path")
    if path is None or name not in (None, own_sets.NAME):
        return _FOR_NAMES.get(str(name or "sinusoid"), "maml-images")
    prefix = "data.columns."
    columns = {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}
    headings = own.Headings(**validated(Columns, columns, prefix).model_dump())
    found = own.existing(str(path))
    kind = own.kind_in(found, headings)
    is_regression = kind == "numbers" and own_sets.is_regression(found, headings)
    return "maml-table" if is_regression else _FOR_KINDS[kind]
