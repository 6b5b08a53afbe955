"""`metajax evaluate`."""

from pathlib import Path

from metajax.cli import process
from metajax.runs.config import data_changes, task_changes
from metajax.runs.experiment import Experiment
from metajax.runs.folder import RunFolder, describe, to_json


def run(
    path: Path,
    episodes: int | None,
    ways: int | None,
    shots: int | None,
    data: str | None,
    as_json: bool,
) -> None:
    process.set_up()
    folder = RunFolder(path)
    changes = task_changes(ways, shots) | ({} if episodes is None else {"test.episodes": episodes})
    settings = folder.config(changes | data_changes(data))
    # The model keeps the size that it was trained at, whatever task it is asked about.
    experiment = Experiment(folder.config(data_changes(data)))
    params, step = experiment.best_params(path)
    report = experiment.test(params, settings)
    if as_json:
        print(to_json(describe(report, settings, step)), end="")
    else:
        print(f"Test {report}, from step {step}")
