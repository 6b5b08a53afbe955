"""`metajax evaluate`."""

from typing import Any

from metajax.cli import process
from metajax.cli.text import printable
from metajax.runs.config import data_changes
from metajax.runs.folder import describe, to_json
from metajax.runs.trained import open_run
from metajax.training.evaluate import Report


def run(name: str, changes: dict[str, Any], data: str | None, as_json: bool) -> None:
    process.set_up()
    trained = open_run(name, data_changes(data), changes)
    reports = trained.experiment.test_all(trained.params, trained.settings)
    if as_json:
        print(to_json(describe(reports, trained.settings, trained.step)), end="")
    else:
        print_reports(reports)
        print(f"The parameters are from step {trained.step}.")


def print_reports(reports: dict[str, Report]) -> None:
    for label, report in reports.items():
        print(f"Test {report}{label and f' at {label}'}")
        for name, task in report.tasks.items():
            print(f"  {printable(name)}: {task.figure()}")
        if returns := [f"{v:.4g}" for k, v in report.metrics.items() if k.startswith("return_")]:
            print("  Return before adapting, and after each step:", ", ".join(returns))
        if sights := report.by_sight():
            figures = (f"{sight}: {values.mean():.1%}" for sight, values in sights.items())
            print("  By sight,", ", ".join(figures))
