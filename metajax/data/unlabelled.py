"""The inputs that a command line names for prediction, read one at a time."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from metajax.data import archives, arrays, folders, tables
from metajax.data.columns import Columns
from metajax.data.own import Headings, existing
from metajax.data.preprocessing import Preprocess
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError

Named = Iterator[tuple[str, Any]]


def read_inputs(argument: str, preprocess: Preprocess, headings: Headings) -> Named:
    """What to call each input that `argument` stands for, and the input."""
    if isinstance(preprocess, Tokenizing):
        return ((text, text) for text in read_texts(argument, headings.text))
    if isinstance(preprocess, Columns) and (row := _typed_numbers(argument)) is not None:
        return iter([(argument, row)])
    path = existing(argument)
    if arrays.holds_arrays(path):
        rows = arrays.read_array(path, "inputs")
        is_one = isinstance(preprocess, Columns) and rows.shape == preprocess.shape != (1,)
        return ((f"{path}[{at}]", row) for at, row in enumerate([rows] if is_one else rows))
    if isinstance(preprocess, Columns):
        return _table_rows(path, preprocess)
    is_many = path.is_dir() or archives.is_archive(path)
    files = folders.image_files(path) if is_many else [folders.ImageFile.at(path)]
    return ((file.name, file) for file in files)


def read_texts(argument: str, column: str | None = None) -> Iterator[str]:
    """Only its suffix makes an argument a file, so a text never depends on what files exist."""
    path = Path(argument)
    is_file = tables.is_table(path) and (" " not in argument or _exists(path))
    if argument == "-":
        yield from filter(None, map(str.strip, tables.lines(sys.stdin)))
    elif is_file and path.suffix.lower() == ".txt" and not column:
        with tables.opened(existing(path)) as file:
            yield from filter(None, map(str.strip, tables.lines(file)))
    elif is_file:
        rows = tables.read_rows(existing(path), Headings(column).roles("text"))
        yield from (row.filled("text") for row in rows)
    elif _exists(path) and (path.suffix or argument.endswith("/")):
        raise MetajaxError(
            f"Text is needed here, which {path} does not hold. "
            "Pass the text itself, or a .txt, .csv, .tsv or .jsonl file."
        )
    else:
        yield argument


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        # A long text is too long to be a file's name.
        return False


def _typed_numbers(argument: str) -> np.ndarray | None:
    try:
        return np.array(argument.split(","), float)
    except ValueError:
        return None


def _table_rows(path: Path, columns: Columns) -> Named:
    if not (tables.is_table(path) and columns.names):
        kinds = "a .csv, .tsv or .jsonl table, or " if columns.names else ""
        raise MetajaxError(f"This model cannot read {path}. Pass {kinds}a .npy or .npz file.")
    for row in tables.read_rows(path, {name: [name] for name in columns.names}):
        yield f"{path}:{row.line}", [row.number(name, row.cells[name]) for name in columns.names]
