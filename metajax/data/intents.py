"""Utterances by domain and intent, and the folder of meta-training data and test tasks."""

import collections
import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metajax.data import tables
from metajax.data.splits import Splits
from metajax.errors import MetajaxError
from metajax.storage import replacing

# These are also the columns of a TSV that has no header.
_HEADINGS = ("domain", "intent", "text")
_ROLES = {"domain": ("domain",), "label": tables.USUAL["label"], "text": tables.USUAL["text"]}
_HELD_OUT = 0.2
# One for each of a task's two files, for validation and for training.
_FEWEST_TO_SPLIT = 4
_LONGEST_NAME = 60


class Utterance(NamedTuple):
    domain: str
    intent: str
    text: str


class TestTask(NamedTuple):
    train: list[Utterance]
    test: list[Utterance]


class Layout(NamedTuple):
    """What meta-training learns from and validates on, and the tasks that it is tested on."""

    train: list[Utterance]
    valid: list[Utterance]
    tasks: dict[str, TestTask]


def is_prepared(path: Path) -> bool:
    return (path / "meta" / "train.tsv").is_file()


def read_annotated(path: Path) -> list[Utterance]:
    """The rows of a table of domain, intent and text, less slot labels and exact repeats."""
    rows = (row._replace(text=_without_slots(row.text)) for row in _read(path))
    return list(dict.fromkeys(rows))


def split(utterances: Sequence[Utterance], disjoint: bool, seed: int = 0) -> Layout:
    """Hold out a fifth for test tasks, and a fifth of the rest for validation.

    With `disjoint` those are fifths of the domains, and otherwise of each intent's rows.
    """
    # NumPy promises that this generator's stream never changes.
    rng = np.random.RandomState(seed)
    ordered = sorted(utterances)
    shuffled = [ordered[index] for index in rng.permutation(len(ordered))]
    if disjoint:
        domains = rng.permutation(sorted({row.domain for row in ordered})).tolist()
        if len(domains) < 3:
            raise MetajaxError(
                f"Holding out domains needs three or more, and there are {len(domains)}. "
                "Add domains, or leave out --disjoint."
            )
        parts = [
            [r for r in shuffled if r.domain in part] for part in map(set, _fifths(domains, 1))
        ]
    else:
        parts = [[], [], []]
        for rows in grouped(shuffled, class_of).values():
            shares = _fifths(rows, 2) if len(rows) >= _FEWEST_TO_SPLIT else (rows, [], [])
            for part, share in zip(parts, shares, strict=True):
                part += share
    if not parts[2]:
        raise MetajaxError(f"No intent has {_FEWEST_TO_SPLIT} examples to split. Add examples.")
    return Layout(parts[0], parts[1], _tasks_of(parts[2]))


def split_by_intent(utterances: Sequence[Utterance], intents: Splits) -> Layout:
    """For data with no domains to hold out: the test intents together make one task."""
    parts = (set(intents[name]) for name in ("train", "validation", "test"))
    train, valid, test = ([row for row in utterances if row.intent in part] for part in parts)
    return Layout(train, valid, _tasks_of(test))


def _tasks_of(utterances: Iterable[Utterance]) -> dict[str, TestTask]:
    """A task for each domain, whose two parts each get half of every intent."""
    tasks: dict[str, TestTask] = {}
    for domain, members in sorted(grouped(utterances, lambda row: row.domain).items()):
        name = _folder_name(domain, tasks)
        tasks[name] = TestTask([], [])
        for rows in grouped(members, class_of).values():
            tasks[name].train.extend(rows[::2])
            tasks[name].test.extend(rows[1::2])
    return tasks


def write_layout(layout: Layout, folder: Path) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise MetajaxError(f"{folder} holds other files. Choose a new folder with --out.")
    files = {"meta/valid.tsv": layout.valid}
    for name, task in layout.tasks.items():
        files |= {f"tasks/{name}/train.tsv": task.train, f"tasks/{name}/test.tsv": task.test}
    # This one marks the folder as prepared, so it comes last.
    files["meta/train.tsv"] = layout.train
    for name, rows in files.items():
        with (
            replacing(folder / name) as partial,
            partial.open("w", encoding="utf-8", newline="") as file,
        ):
            cells = (map(tables.as_text, row) for row in [_HEADINGS, *sorted(rows)])
            csv.writer(file, delimiter="\t").writerows(cells)


def read_layout(folder: Path) -> Layout:
    places = sorted(path for path in folder.glob("tasks/[!.]*") if path.is_dir())
    if not places:
        raise MetajaxError(f"{folder} has no tasks/NAME folders. Make it with metajax prepare.")
    tasks = {
        place.name: TestTask(
            *(_read(place / f"{part}.tsv", place.name) for part in TestTask._fields)
        )
        for place in places
    }
    return Layout(_read(folder / "meta/train.tsv"), _read(folder / "meta/valid.tsv"), tasks)


def class_of(row: Utterance) -> str:
    return f"{row.domain}.{row.intent}"


def grouped(
    utterances: Iterable[Utterance], key: Callable[[Utterance], str]
) -> dict[str, list[Utterance]]:
    groups = collections.defaultdict(list)
    for row in utterances:
        groups[key(row)].append(row)
    return groups


def _read(path: Path, domain: str | None = None) -> list[Utterance]:
    """A task's files need no column for the `domain`, which is their folder."""
    roles = {role: names for role, names in _ROLES.items() if role != "domain" or not domain}
    return [
        Utterance(domain or row.filled("domain"), row.filled("label"), row.filled("text"))
        for row in tables.read_rows(path, roles, _HEADINGS)
    ]


def _without_slots(text: str) -> str:
    """Only a text in which every token has a slot is annotated. Elsewhere a bar is a bar."""
    tokens = [re.fullmatch(r"(.+)\|[^|]+", token) for token in text.split()]
    return " ".join(token[1] for token in tokens if token) if all(tokens) else text


def _fifths(items: list[Any], fewest_for_test: int) -> tuple[list[Any], ...]:
    test = max(fewest_for_test, round(_HELD_OUT * len(items)))
    valid = max(1, round(_HELD_OUT * (len(items) - test)))
    return items[test + valid :], items[test : test + valid], items[:test]


def _folder_name(domain: str, taken: Iterable[str]) -> str:
    """A name that stays inside its folder, and apart from the others, on any file system."""
    stem = re.sub(r"[^\w-]+", "_", domain).strip("_-")[:_LONGEST_NAME] or "task"
    used = {name.casefold() for name in taken}
    is_device = re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", stem, re.IGNORECASE)
    names = [stem] * (not is_device) + [f"{stem}_{number}" for number in range(2, len(used) + 3)]
    return next(name for name in names if name.casefold() not in used)
