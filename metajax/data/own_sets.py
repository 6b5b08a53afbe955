"""The user's own files as a data set to meta-train on."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from metajax.data import intents, own, splits, tables
from metajax.data.classes import Classes, OnDisk
from metajax.data.columns import Columns, are_pixels, moments
from metajax.data.dataset import SPLITS, Dataset
from metajax.data.folders import split_folders
from metajax.data.images import Framing
from metajax.data.intent_sets import intent_set
from metajax.data.own import Headings, Labelled
from metajax.data.preprocessing import Preprocess, framed, kind_taken
from metajax.errors import MetajaxError
from metajax.storage import cache_directory, replacing

NAME = "own"
_USUAL_SIDE = 84
_logger = logging.getLogger("metajax")


def is_regression(path: Path, headings: Headings) -> bool:
    """Whether `path` is a table with a column of targets and none of labels."""
    if not tables.is_table(path) or headings.label:
        return bool(headings.target)
    has = {role: tables.has_columns(path, headings.roles(role)) for role in ("label", "target")}
    return bool(headings.target) or (has["target"] and not has["label"])


def own_set(
    path: Path,
    image_size: int | None,
    preprocess: Preprocess | None,
    headings: Headings,
    train_tokens: int | None,
) -> Dataset:
    """The examples in `path`, split by class, or by task if they have tasks."""
    kind = own.kind_in(path, headings) if preprocess is None else kind_taken(preprocess)
    if kind == "text":
        return intent_set(NAME, _layout(path, headings), preprocess, train_tokens)
    if kind == "numbers" and is_regression(path, headings):
        return _regression_set(path, own.read_labelled(path, kind, headings, "target"), preprocess)

    given = split_folders(path) if kind == "images" else None
    parts = [own.read_labelled(place, kind, headings) for place in given or [path]]
    inputs = [item for part in parts for item in part.inputs] if given else parts[0].inputs
    labels = [own.as_names(part.labels, len(part.inputs)) for part in parts]
    rows = _split_rows(path, labels, parts[0].tasks)
    if kind == "images":
        preprocess = preprocess or _framing(inputs, image_size)
        assert isinstance(preprocess, Framing)
        source, prepare = _framed_file(path, inputs, preprocess), np.asarray
    else:
        preprocess = preprocess or Columns.like(inputs).standardizing(inputs, rows["train"].x)
        source, prepare = inputs, preprocess  # type: ignore[assignment]
    classes = {
        split: dataclasses.replace(part, x=OnDisk(source, part.x, prepare).loaded_if_small())
        for split, part in rows.items()
    }
    shape, families = classes["train"].x.shape[1:], 1 if parts[0].tasks else None
    return Dataset(NAME, shape, classes, preprocess=preprocess, families=families, is_uneven=True)


def _layout(path: Path, headings: Headings) -> intents.Layout:
    if intents.is_prepared(path):
        return intents.read_layout(path)
    texts, labels, _ = own.read_labelled(path, "text", headings)
    pairs = dict.fromkeys(zip(labels, texts, strict=True))
    rows = [intents.Utterance("all", label, text) for label, text in pairs]
    return intents.split_by_intent(rows, _by_name(path, labels, "classes"))


def _by_name(path: Path, names: Any, what: str) -> splits.Splits:
    distinct, fewest = sorted(set(names)), 3 if what == "tasks" else 6
    if len(distinct) < fewest:
        raise MetajaxError(
            f"{path} has {len(distinct)} {what}, and meta-training needs {fewest} or more, to test "
            "on some that it never saw. Add more, or make a classifier with metajax adapt."
        )
    return splits.by_class(distinct)


def _split_rows(path: Path, labels: list[list[str]], tasks: Any) -> dict[str, Classes]:
    """Each split's classes, with row numbers for examples. `labels` may come already split."""
    names = [name for part in labels for name in part]
    if tasks:
        task_of = {f"{task!r} {name}": task for task, name in zip(tasks, names, strict=True)}
        names = [f"{task!r} {name}" for task, name in zip(tasks, names, strict=True)]
        held = {split: set(part) for split, part in _by_name(path, tasks, "tasks").items()}
        chosen = {s: [name for name in task_of if task_of[name] in held[s]] for s in SPLITS}
    elif len(labels) > 1 and len(set(names)) == sum(len(set(part)) for part in labels):
        chosen = {split: sorted(set(part)) for split, part in zip(SPLITS, labels, strict=True)}
    else:
        chosen = _by_name(path, names, "classes")
    whole = Classes.from_labels(np.arange(len(names)), names)
    if tasks:
        whole = dataclasses.replace(whole, families=tuple(task_of[name] for name in whole.names))
    return {s: whole.select(sorted(chosen[s]), f"the {s} split of {path}") for s in SPLITS}


def _regression_set(path: Path, examples: Labelled, columns: Any) -> Dataset:
    inputs, targets, tasks = examples.inputs, np.array(examples.labels)[:, None], examples.tasks
    if tasks is None:
        raise MetajaxError(
            f"{path} has no column headed 'task', to say which rows belong together. "
            "Add that heading, or set data.columns.task. For classes, set data.columns.label."
        )
    chosen, whole = (
        _by_name(path, tasks, "tasks"),
        Classes.from_labels(np.arange(len(tasks)), tasks),
    )
    rows = {split: whole.select(chosen[split], f"the {split} split of {path}") for split in SPLITS}
    if columns is None:
        (mean,), (deviation,) = moments(targets[rows["train"].x])
        columns = Columns.like(inputs).standardizing(inputs, rows["train"].x)
        columns = dataclasses.replace(columns, target=(mean, deviation))
    table = np.hstack([columns(inputs), columns.scaled_targets(targets)])
    classes = {split: dataclasses.replace(part, x=table[part.x]) for split, part in rows.items()}
    return Dataset(
        NAME, columns.shape, classes, preprocess=columns, is_regression=True, is_uneven=True
    )


def _framing(inputs: Any, size: int | None) -> Framing:
    if isinstance(inputs, np.ndarray):
        is_grey = inputs.ndim == 3 or inputs.shape[3] == 1
        return Framing(size or min(inputs.shape[1:3]), 1 if is_grey else 3)
    return Framing(size or _USUAL_SIDE)


def _framed_file(path: Path, inputs: Any, framing: Framing) -> np.ndarray:
    """The images, decoded once into a file that is read a few rows at a time."""
    shape = (len(inputs), framing.size, framing.size, framing.channels)
    is_array = isinstance(inputs, np.ndarray)
    is_plain = framing == Framing(framing.size, framing.channels)
    if is_array and is_plain and are_pixels(inputs) and np.atleast_3d(inputs[0]).shape == shape[1:]:
        return inputs.reshape(shape)

    def digest(value: object) -> str:
        return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

    watched = [path]
    if path.is_dir():
        watched = [path / "x.npy"] if is_array else [Path(file.name) for file in inputs]
    marks = [(str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in watched]
    folder = cache_directory() / "framed" / digest((str(path.resolve()), framing))
    file = folder / f"{digest(marks)}.npy"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"):
        if not file.exists():
            _logger.info("Decoding %d images; later runs will use the cached copy.", shape[0])
            for stale in folder.glob("*.npy"):
                stale.unlink()
            with replacing(file) as partial, partial.open("wb") as output:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(output, header)
                output.writelines(pixels.tobytes() for pixels in framed(framing, inputs))
        return np.load(file, mmap_mode="r")
