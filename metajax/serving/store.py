"""The file of a saved classifier: NumPy's .npz, holding named arrays and one JSON record."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import metajax
from metajax.episode import PyTree, named_leaves
from metajax.errors import MetajaxError
from metajax.storage import replacing, require_readable

FORMAT = 1
_RECORD = "metajax.json"


def is_saved(path: Path) -> bool:
    """Whether `path` is a file that `write` made."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return f"{_RECORD}.npy" in archive.namelist()


def require_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise MetajaxError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise MetajaxError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def write(path: Path, record: dict[str, Any], arrays: PyTree) -> None:
    text = json.dumps({"format": FORMAT, "metajax": metajax.__version__, **record})
    named: dict[str, Any] = named_leaves(arrays) | {_RECORD: np.frombuffer(text.encode(), np.uint8)}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **named)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def reading(path: Path) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """Yield the record and the arrays. Whatever does not fit becomes an error that names `path`."""
    try:
        if not is_saved(path):
            raise MetajaxError(
                f"{path} is not a whole saved classifier. Pass a file that metajax adapt wrote."
            )
        with np.load(path) as arrays:
            record = json.loads(arrays[_RECORD].tobytes())
            require_readable(path, record["format"], FORMAT)
            yield record, arrays
    except MetajaxError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise MetajaxError(
            f"{path} is damaged, or is not of this learner ({error}). Restore it, or make it again."
        ) from error


def filled(name: str, like: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The tree that was stored as `name`. Its arrays must have any shapes that `like` gives."""
    leaves = []
    for place, expected in named_leaves({name: like}).items():
        leaves.append(arrays[place])
        if getattr(expected, "shape", leaves[-1].shape) != leaves[-1].shape:
            raise ValueError(f"{place} has shape {leaves[-1].shape}, not {expected.shape}")
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
