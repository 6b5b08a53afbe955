"""The user's own examples, from whichever kind of file holds them."""

import array
import dataclasses
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from metajax.data import archives, arrays, folders, intents, tables
from metajax.data.columns import are_pixels, as_rows
from metajax.data.preprocessing import Kind
from metajax.errors import MetajaxError

_MOST_ROWS = 10_000_000
_TOTALS = ("total", "totals", "grand total")


@dataclasses.dataclass(frozen=True)
class Headings:
    """The columns of a table to read, where they lack the usual headings.

    Attributes:
        target: The column to predict, for regression.
        features: The columns of numbers. By default they are all those that have no other role.
    """

    text: str | None = None
    label: str | None = None
    target: str | None = None
    task: str | None = None
    features: Sequence[str] | None = None

    def roles(self, *roles: str) -> dict[str, Sequence[str]]:
        return {r: [getattr(self, r)] if getattr(self, r) else tables.USUAL[r] for r in roles}


class Labelled(NamedTuple):
    """Inputs with a label each, or a number for regression, and perhaps the task of each."""

    inputs: Any
    labels: Sequence[Any]
    tasks: Sequence[str] | None = None


def existing(path: str | os.PathLike[str]) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise MetajaxError(f"{found} does not exist. Check its path.")
    return found


def kind_in(path: Path, headings: Headings) -> Kind:
    """What kind of inputs `path` holds."""
    if arrays.holds_arrays(path):
        return kind_of(arrays.read_array(path, "inputs"))
    if tables.is_table(path):
        is_text = not headings.features and tables.has_columns(path, headings.roles("text"))
        return "text" if headings.text or is_text else "numbers"
    if path.is_dir() or archives.is_archive(path):
        return "text" if intents.is_prepared(path) else "images"
    raise MetajaxError(
        f"{path} is not a kind of file that holds examples. Pass a folder, .zip or .tar of class "
        "folders, a .csv, .tsv or .jsonl table, or a .npz of arrays."
    )


def kind_of(inputs: Any) -> Kind:
    """What kind the `inputs` in memory are."""
    first = inputs[:1] if hasattr(inputs, "shape") else list(inputs[:1])
    if isinstance(first, list) and isinstance(first[0], Image.Image | os.PathLike):
        return "images"
    rows = as_rows(first)
    if rows.ndim == 1 and isinstance(rows[0], str):
        are_files = all(str(item).lower().endswith(folders.IMAGES) for item in inputs)
        return "images" if are_files else "text"
    return "images" if are_pixels(rows) else "numbers"


def read_labelled(path: Path, kind: Kind, headings: Headings, answer: str = "label") -> Labelled:
    """The examples in `path`, for a model that takes `kind`. `answer` is "label" or "target"."""
    if arrays.holds_arrays(path) and kind != "text":
        return Labelled(arrays.read_array(path, "inputs"), arrays.read_array(path, "labels"))  # type: ignore[arg-type]
    if tables.is_table(path) and kind == "text":
        rows = _rows(path, headings.roles("text", "label"))
        texts, labels = zip(*((r.filled("text"), r.filled("label")) for r in rows), strict=True)
        return Labelled(texts, labels)
    if tables.is_table(path) and kind == "numbers":
        return _numbers(path, headings, answer)
    found = kind_in(path, headings)
    if kind == found == "images":
        return Labelled(*folders.labelled_images(path))
    if kind == found == "text":
        raise MetajaxError(f"{path} is not one table. Pass a file such as tasks/NAME/train.tsv.")
    raise MetajaxError(
        f"This model takes {kind}, but {path} holds {found}. Choose one for {found}."
    )


def as_names(labels: Any, count: int) -> list[str]:
    """A class's name for each of `count` examples."""
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count or any(isinstance(value, list) for value in values):
        raise MetajaxError(
            f"There are {count} examples, but labels of shape {np.shape(values)}. "
            "Pass one label for each example."
        )
    for index, value in enumerate(values):
        if str(value) in (("",) if isinstance(value, str) else ("None", "nan", "<NA>")):
            raise MetajaxError(f"Example {index + 1} has no label. Give it one, or remove it.")
    spelled = (value.decode() if isinstance(value, bytes) else str(value) for value in values)
    return [unicodedata.normalize("NFC", name) for name in spelled]


def _rows(path: Path, roles: tables.Roles) -> Iterator[tables.Row]:
    rows = tables.read_rows(path, roles)
    count = 0
    for count, row in enumerate(itertools.islice(rows, _MOST_ROWS + 1), start=1):
        if count > _MOST_ROWS:
            raise MetajaxError(f"{path} has over {_MOST_ROWS:,} rows. Use fewer, or a .npy file.")
        yield row
    if not count:
        raise MetajaxError(f"{path} has no rows below its header. Add examples.")


def _numbers(path: Path, headings: Headings, answer: str) -> Labelled:
    has_tasks = headings.task or tables.has_columns(path, headings.roles("task"))
    roles = headings.roles(answer, *["task"] * bool(has_tasks))
    names = [name.casefold() for name in headings.features or ()]
    values, labels, tasks = array.array("d"), [], []
    for row in _rows(path, roles):
        names = names or list(row.others)
        for name in names:
            if name not in row.others:
                raise MetajaxError(f"{row.place} has no feature {name!r}. Add it, or leave it out.")
            values.append(row.number(name, row.others[name]))
        label = row.filled(answer)
        labels.append(label if answer == "label" else row.number(answer, label))
        tasks.append(row.filled("task") if has_tasks else "")
    groups: list[Any] = tasks if has_tasks else labels
    if str(groups[-1]).casefold() in _TOTALS and groups.count(groups[-1]) == 1:
        raise MetajaxError(f"{row.place} looks like a row of totals. Delete it, or rename it.")
    if not names:
        raise MetajaxError(f"{path} has nothing but its {answer}s. Add a text or number column.")
    inputs = np.frombuffer(values, [(name, float) for name in names])
    return Labelled(inputs, labels, tasks if has_tasks else None)
