"""Classes described by attributes: Animals with Attributes, or your own arrays."""

import collections
import dataclasses
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from metajax.data import archives, arrays, splits
from metajax.data.classes import Classes
from metajax.data.columns import Columns
from metajax.data.described import DescribedDataset
from metajax.data.download import RemoteFile, fetch, find
from metajax.data.sources import reading
from metajax.errors import MetajaxError

NAMES = ("awa", "awa-tuning", "attributes")
_UPSTREAM = "https://cvml.ista.ac.at/AwA"
_VALIDATION_SHARE = 1 / 5


class _Table(NamedTuple):
    """Examples, the row of `attributes` for each one's class, and the classes to test on."""

    x: np.ndarray
    labels: np.ndarray
    attributes: np.ndarray
    is_test: np.ndarray | None


def attribute_set(name: str, path: Path | None) -> DescribedDataset:
    """Animals with Attributes, or for "attributes", the `.npz` at `path`.

    "awa" is the standard split, which trains on all 40 seen classes, the validation ones too.
    """
    file, is_awa = path if path and path.is_file() else None, name != "attributes"
    if is_awa:
        if file is None or archives.is_archive(file):
            file = find("awa/awa_surf_subset.npz", path)
        table = _from_arrays(file) if file else _from_upstream(path)
    elif file is None:
        raise MetajaxError(
            "This trains on your own arrays. Name their .npz file, with --data PATH."
        )
    else:
        table = _from_arrays(file)

    whole = Classes.from_labels(np.arange(len(table.x)), table.labels)
    if table.is_test is None:
        chosen = splits.by_class(whole.names)
    else:
        seen = [label for label in whole.names if not table.is_test[int(label)]]
        chosen = splits.at_random(seen, max(2, round(_VALIDATION_SHARE * len(seen))), 0)
        chosen["test"] = sorted(set(whole.names).difference(seen))
        chosen["train"] = seen if name == "awa" else chosen["train"]
    rows = {
        part: whole.select(each, f"the {part} split of {name}") for part, each in chosen.items()
    }
    labels = {part: np.array(each, int) for part, each in chosen.items()}
    columns = Columns(table.x.shape[1:], are_counts=is_awa)
    columns = columns.standardizing(table.x, rows["train"].x)
    describing = Columns(table.attributes.shape[1:]).standardizing(
        table.attributes, labels["train"]
    )
    if is_awa and describing.deviation:
        # These share one unit, and scaling each alone would magnify the rare ones.
        shared = float(np.sqrt(np.mean(np.square(describing.deviation))))
        describing = dataclasses.replace(describing, deviation=(shared,) * describing.shape[0])
    return DescribedDataset(
        name,
        columns.shape,
        {
            part: Classes(columns(table.x[c.x]), c.counts, c.names, c.title)
            for part, c in rows.items()
        },
        preprocess=columns,
        descriptions={
            part: describing(table.attributes[at])[:, None] for part, at in labels.items()
        },
        describing=describing,
    )


def _from_arrays(file: Path) -> _Table:
    x, labels, attributes = (arrays.read_array(file, r) for r in ("inputs", "labels", "attributes"))
    if attributes.ndim != 2 or x.ndim != 2 or labels.shape != x.shape[:1]:
        raise MetajaxError(
            f"{file} has x of shape {x.shape}, y of {labels.shape} and attributes of "
            f"{attributes.shape}. Save a row of x and a label an example, and attributes a class."
        )
    if labels.dtype.kind not in "iu" or not 0 <= labels.min() <= labels.max() < len(attributes):
        raise MetajaxError(
            f"The labels in {file} must be rows of its attributes: integers from 0 to "
            f"{len(attributes) - 1}. Number them so."
        )
    with np.load(file) as stored:
        is_test = stored.get("is_test_class")
    if is_test is not None and is_test.shape != attributes.shape[:1]:
        raise MetajaxError(f"is_test_class in {file} needs a flag for each row of attributes.")
    return _Table(x, labels, attributes, is_test)


def _from_upstream(path: Path | None) -> _Table:
    base, features = (
        fetch(RemoteFile(f"awa/{name}", f"{_UPSTREAM}/{name}"), path)
        for name in ("AwA-base.tar.bz2", "AwA-features-surf.tar.bz2")
    )
    with reading(base):
        members = archives.members(base, lambda place: place.suffix == ".txt")
        words = {place.name: read().read().decode().split() for place, read in members}
        names = words["classes.txt"][1::2]
        attributes = np.array(words["predicate-matrix-continuous.txt"], float)
        is_test = np.isin(names, words["testclasses.txt"])
    with reading(features):
        groups = collections.defaultdict(list)
        for place, read in sorted(archives.members(features, _is_histogram), key=lambda m: m[0]):
            groups[place.parent.name].append(np.array(read().read().split(), np.float32))
        whole = Classes.from_groups({name: np.stack(dict(groups)[name]) for name in names})
    labels = np.repeat(np.arange(len(names)), whole.counts)
    return _Table(whole.x, labels, attributes.reshape(len(names), -1), is_test)


def _is_histogram(place: PurePosixPath) -> bool:
    return place.match("Features/*/*/[!.]*.txt")
