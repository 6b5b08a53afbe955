"""`metajax predict`."""

import csv
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from metajax.cli import process
from metajax.cli.adapt import Described, open_saved
from metajax.cli.progress import counting
from metajax.cli.text import printable
from metajax.data.own import Headings
from metajax.data.tables import as_text
from metajax.data.unlabelled import Named, read_inputs
from metajax.errors import MetajaxError
from metajax.serving.classifier import Classifier

_CSV_FIELDS = ("input", "label", "probability", "familiarity", "value")


def run(
    path: Path,
    described: Described,
    arguments: Sequence[str],
    reject: float,
    headings: Headings,
    style: str,
) -> None:
    process.set_up()
    model = described.classifier(path) if any(described) else open_saved(path)

    def named(arguments: Sequence[str]) -> Named:
        return itertools.chain.from_iterable(
            read_inputs(a, model.preprocess, headings) for a in arguments
        )

    # Reading everything once first sizes the bar, and finds a bad row before any answer is out.
    total = sum(1 for _ in named([argument for argument in arguments if argument != "-"]))
    if not total and "-" not in arguments:
        raise MetajaxError(f"{arguments[0]} holds no inputs. Add some.")
    for_names, for_inputs = itertools.tee(named(arguments))
    inputs = (item for _, item in for_inputs)
    answers: Iterator[dict[str, Any]]
    if isinstance(model, Classifier):
        answers = (answer._asdict() for answer in model.stream(inputs, reject))
    else:
        answers = ({"value": value} for value in model.stream(inputs))

    table = csv.writer(sys.stdout, lineterminator="\n")
    with counting(is_wanted=not sys.stdout.isatty()) as show:
        for done, (answer, (name, _)) in enumerate(zip(answers, for_names, strict=True), start=1):
            row = {"input": name, **answer}
            if style == "json":
                print(json.dumps(row))
            elif style == "csv":
                fields = [field for field in _CSV_FIELDS if field in row]
                table.writerows([fields] * (done == 1) + [[_cell(row[field]) for field in fields]])
            else:
                print(f"{_in_words(row)}\t{printable(name)}")
            show("Predicting", done, max(total, done))


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return as_text("\n".join(map(printable, value.split("\n"))))


def _in_words(row: dict[str, Any]) -> str:
    if "value" in row:
        return f"{row['value']:.6g}"
    if row["label"] is None:
        return "(none of these)\t"
    return f"{printable(row['label'])}\t{row['probability']:.1%}"
