"""Examples in NumPy's files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from metajax.errors import MetajaxError

SUFFIXES = (".npy", ".npz")
_NAMES = {
    "inputs": ("x", "embeddings", "features", "images"),
    "labels": ("y", "labels", "label"),
    "attributes": ("attributes", "attributes_continuous"),
}


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or (path / "x.npy").is_file()


def read_array(path: Path, role: str) -> np.ndarray:
    """The "inputs", "labels" or "attributes" in `path`. A `.npy` stays on disk until indexed."""
    names = _NAMES[role]
    file = path / f"{names[0]}.npy" if path.is_dir() else path
    if role == "labels" and (path.suffix.lower() == ".npy" or not file.is_file()):
        raise MetajaxError(
            f"{path} has no labels. Pass a folder with x.npy and y.npy, or a .npz with x and y."
        )
    try:
        array = np.load(file, mmap_mode="r")
        if not isinstance(array, np.ndarray):
            with array as stored:
                found = [key for name in names for key in stored if key.lower() == name]
                array = stored[found[0]] if found else None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise MetajaxError(
            f"{file} is damaged, or holds Python objects, which are unsafe to load. "
            "Save it again, with labels as np.array(labels, dtype=str)."
        ) from error
    if array is None:
        raise MetajaxError(f"{path} has no array named {names[0]!r}. Save the {role} under it.")
    if not array.ndim or not array.size:
        raise MetajaxError(f"{file} holds no {role}. Save a row for each example.")
    return array
