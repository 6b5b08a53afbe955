"""`metajax compare`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metajax.cli import plots, process
from metajax.cli.text import printable
from metajax.errors import MetajaxError
from metajax.runs.config import data_changes
from metajax.runs.folder import describe_task, to_json
from metajax.runs.schema import Task
from metajax.runs.trained import Trained, open_run
from metajax.training.evaluate import Report

_logger = logging.getLogger("metajax")


def run(
    names: Sequence[str], changes: dict[str, Any], data: str | None, out: Path, as_json: bool
) -> None:
    if len(set(names)) < max(2, len(names)):
        raise MetajaxError("There is nothing to compare. Name two or more runs, each once.")
    process.set_up()
    runs = {printable(name): open_run(name, data_changes(data), changes) for name in names}
    first, task = next(iter(runs.values())), _shared_task(runs)
    reports = {}
    for name, trained in runs.items():
        _logger.info("Scoring %s", name)
        reports[name] = trained.experiment.test(trained.params, task, first.settings.test)

    reference = next(iter(reports.values()))
    differences = {name: report.minus(reference) for name, report in list(reports.items())[1:]}
    about = describe_task(first.settings.data.name, task, reference) | {
        "episodes": reference.episodes
    }
    title = ", ".join(f"{key} {value}" for key, value in about.items() if value is not None)
    out.mkdir(parents=True, exist_ok=True)
    plots.comparison(reports, differences, title, out / "compare.png")
    if as_json:
        rows = [_row(name, report, differences.get(name)) for name, report in reports.items()]
        print(to_json({**about, "metric": reference.metric, "runs": rows}), end="")
    else:
        Console().print(Text(title), _table(reports, differences))
    _logger.info("Saved compare.png in %s", out)


def _shared_task(runs: dict[str, Trained]) -> Task:
    """The first run's task, as episodes unless every run takes streams."""
    (name, first), *others = runs.items()
    for other_name, other in others:
        if other.settings.data.name != first.settings.data.name:
            raise MetajaxError(
                f"{name} uses {first.settings.data.name} and {other_name} uses "
                f"{other.settings.data.name}, so they share no episodes. Choose one with --data."
            )
    if all(trained.settings.task.sights for trained in runs.values()):
        return first.settings.task
    return first.settings.task.model_copy(update={"sights": None})


def _row(name: str, report: Report, difference: Report | None) -> dict[str, Any]:
    return {
        "run": name,
        "protocol": report.protocol,
        "value": report.value,
        "ci95": report.ci95,
        "difference": difference and difference.value,
        "difference_ci95": difference and difference.ci95,
    }


def _table(reports: dict[str, Report], differences: dict[str, Report]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("run", overflow="fold")
    for heading in ("protocol", next(iter(reports.values())).metric, "less the first"):
        table.add_column(heading, no_wrap=True, justify="right")
    for name, report in reports.items():
        difference = differences[name].figure("+") if name in differences else ""
        table.add_row(Text(name), report.protocol, report.figure(), difference)
    return table
