"""Rows of CSV, TSV and JSON Lines files, with every cell as it was typed."""

import collections
import csv
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from metajax.errors import MetajaxError

# For each role, the headings that its column may have. The first of them wins over the others.
Roles = Mapping[str, Sequence[str]]
USUAL: Roles = {
    "text": ("text", "utterance", "sentence", "query", "message", "anno"),
    "label": ("label", "class", "intent", "category"),
    "target": ("target", "y"),
    "task": ("task",),
}

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SEPARATORS = ",\t;|"
_MOST_LINES_ABOVE_HEADER = 20
_MOST_LINE_CHARACTERS = 2**24


class Row(NamedTuple):
    """One record: its cells by role, its other cells by heading, and where it is."""

    cells: dict[str, str]
    others: dict[str, str]
    path: Path
    line: int

    @property
    def place(self) -> str:
        return f"Line {self.line} of {self.path}"

    def filled(self, role: str) -> str:
        if not self.cells[role]:
            raise MetajaxError(f"{self.place} has no {role}. Fill it in, or delete the row.")
        return self.cells[role]

    def number(self, heading: str, cell: str) -> float:
        """`cell` as a number, with a decimal point or comma."""
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
            raise MetajaxError(
                f"{self.place} has {cell!r} under {heading!r}, whose comma may mark thousands or "
                "decimals. Save numbers with a decimal point and no thousands mark."
            )
        try:
            value = (
                float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
                if "_" not in cell
                else math.nan
            )
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise MetajaxError(
                f"{self.place} has {cell!r} under {heading!r}, which is not a number. "
                "Correct the cell, or name the columns to use with --feature-column, or a column "
                "of text with --text-column."
            )
        return value


class _Lacking(MetajaxError):
    """A table has no column for some role."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt", *_JSON_SUFFIXES)


def read_rows(path: Path, roles: Roles, headless: Sequence[str] = ()) -> Iterator[Row]:
    """The rows of a table that has a column for each of `roles`, less the empty ones.

    A TSV with no header may have as many columns as there are `headless` headings.
    """
    with opened(path) as file:
        if path.suffix.lower() in _JSON_SUFFIXES:
            yield from _json_rows(file, path, roles)
        else:
            yield from _separated_rows(file, path, roles, list(headless))


def has_columns(path: Path, roles: Roles) -> bool:
    try:
        next(read_rows(path, roles), None)
    except _Lacking:
        return False
    return True


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would run it. `read_rows` undoes this."""
    is_number = re.fullmatch(r"[+-]?\d+(\.\d+)?", cell)
    return f"'{cell}" if _FORMULA.match(cell.lstrip(" ")) and not is_number else cell


def opened(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def lines(file: TextIO) -> Iterator[str]:
    try:
        while line := file.readline(_MOST_LINE_CHARACTERS):
            if len(line) == _MOST_LINE_CHARACTERS:
                raise MetajaxError(
                    f"{file.name} has a line of over {len(line):,} characters. "
                    "Put one example on each line."
                )
            yield line
    except UnicodeDecodeError as error:
        raise MetajaxError(f"{file.name} is not UTF-8 text. Save it again as UTF-8.") from error


def _separated_rows(file: TextIO, path: Path, roles: Roles, headless: list[str]) -> Iterator[Row]:
    # The header is the first line that names every column. That settles the separator too.
    source = lines(file)
    top = list(itertools.islice(source, _MOST_LINES_ABOVE_HEADER + 1))
    readings = [
        (number, separator, _cells(line, separator))
        for number, line in enumerate(top, start=1)
        for separator in sorted(
            _SEPARATORS, key=lambda s: s != "\t" or path.suffix.lower() != ".tsv"
        )
    ]
    headers = [reading for reading in readings if not _missing(reading[2], roles)]
    if headless and not headers:
        tabbed = [cells for _, separator, cells in readings if separator == "\t" and len(cells) > 1]
        is_partial = tabbed and len(_missing(tabbed[0], roles)) < len(roles) - 1
        if tabbed and len(list(filter(None, tabbed[0]))) == len(headless) and not is_partial:
            headers = [(0, "\t", headless)]
    if not headers:
        nearest = min(
            readings, key=lambda r: (len(_missing(r[2], roles)), -len(r[2])), default=None
        )
        raise _lacking(path, nearest[2] if nearest else [], roles)
    start, separator, headings = headers[0]
    columns = _columns(headings, roles, str(path))
    records = csv.reader(itertools.chain(top[start:], source), delimiter=separator, strict=True)
    while True:
        line = start + records.line_num + 1
        place = f"Line {line} of {path}"
        try:
            cells = [_as_typed(cell.strip()) for cell in next(records)]
        except StopIteration:
            return
        except csv.Error as error:
            raise MetajaxError(
                f"{place} is not a well-formed row ({error}). "
                "Put the whole cell in quotes, and double each quote inside it."
            ) from error
        if any(cells[len(headings) :]):
            raise MetajaxError(
                f"{place} has {len(cells)} cells under {len(headings)} headings. "
                f"Put quotes around any cell that contains {separator!r}."
            )
        if any(cells) and cells != headings:
            yield _row(headings, cells + [""] * len(headings), columns, path, line)


def _json_rows(file: TextIO, path: Path, roles: Roles) -> Iterator[Row]:
    for number, line in enumerate(lines(file), start=1):
        if not line.strip():
            continue
        place = f"Line {number} of {path}"
        try:
            # A label such as 1.0 stays as typed.
            record = json.loads(line, parse_int=str, parse_float=str)
            headings = [heading.strip() for heading in record.keys()]  # noqa: SIM118
        except (ValueError, AttributeError, RecursionError) as error:
            raise MetajaxError(
                f"{place} is not a JSON object. Write one whole object on each line."
            ) from error
        if _missing(headings, roles):
            raise _lacking(place, headings, roles)
        cells = [_as_cell(value) for value in record.values()]
        yield _row(headings, cells, _columns(headings, roles, place), path, number)


def _as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_cell(value: object) -> str:
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)


def _row(headings: list[str], cells: list[str], columns: dict[str, int], *place: Any) -> Row:
    others = {
        heading.casefold(): cell
        for index, (heading, cell) in enumerate(zip(headings, cells, strict=False))
        if heading and index not in columns.values()
    }
    return Row({role: cells[index] for role, index in columns.items()}, others, *place)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    except csv.Error:
        return []


def _matches(headings: Sequence[str], names: Sequence[str]) -> list[int]:
    def among(wanted: Sequence[str]) -> list[int]:
        folded = {name.casefold() for name in wanted}
        return [index for index, heading in enumerate(headings) if heading.casefold() in folded]

    return among(names[:1]) or among(names)


def _missing(headings: Sequence[str], roles: Roles) -> list[str]:
    return [role for role, names in roles.items() if not _matches(headings, names)]


def _columns(headings: Sequence[str], roles: Roles, place: str) -> dict[str, int]:
    folded, columns = collections.Counter(map(str.casefold, filter(None, headings))), {}
    for heading in (heading for heading, count in folded.items() if count > 1):
        raise MetajaxError(f"{place} has two columns headed {heading!r}. Rename one.")
    for role, names in roles.items():
        columns[role], *rivals = _matches(headings, names)
        if rivals:
            raise MetajaxError(
                f"{place} has two columns that could be the {role}: {headings[columns[role]]!r} "
                f"and {headings[rivals[0]]!r}. Rename one, or choose with --{role}-column."
            )
    return columns


def _lacking(place: object, headings: Sequence[str], roles: Roles) -> MetajaxError:
    role = _missing(headings, roles)[0]
    found = ", ".join(repr(heading[:30]) for heading in headings[:8]) or "nothing"
    option = f", or name yours with --{role}-column" if role in USUAL else ""
    return _Lacking(
        f"{place} has no column headed {' or '.join(map(repr, roles[role]))}; it has {found}. "
        f"Add that heading{option}."
    )
