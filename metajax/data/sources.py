"""Where each named data set's files come from, and how to read its classes out of them."""

import collections
import contextlib
import csv
import fnmatch
import json
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from metajax.data import archives, images
from metajax.data.download import RemoteFile, data_roots, fetch
from metajax.errors import MetajaxError

Groups = Iterator[tuple[str, np.ndarray]]

_LAKE = "https://github.com/brendenlake/omniglot/raw/master/python"
_RAVI = "https://raw.githubusercontent.com/twitter-research/meta-learning-lstm/master/data"
OMNIGLOT_FILES = (
    RemoteFile(
        "omniglot/images_background.zip",
        f"{_LAKE}/images_background.zip",
        "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    ),
    RemoteFile(
        "omniglot/images_evaluation.zip",
        f"{_LAKE}/images_evaluation.zip",
        "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    ),
)
LAKE_RUNS_FILE = RemoteFile(
    "omniglot/all_runs.zip",
    f"{_LAKE}/one-shot-classification/all_runs.zip",
    "437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325",
)
CIFAR_FILE = RemoteFile(
    "cifar100/cifar-100-binary.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
RAVI_FILES = {
    split: RemoteFile(f"mini_imagenet/splits/ravi/{name}", f"{_RAVI}/miniImagenet/{name}")
    for split, name in {"train": "train.csv", "validation": "val.csv", "test": "test.csv"}.items()
}
_CIFAR_RECORD = 2 + 3 * 32 * 32


class Source(NamedTuple):
    """`locate(path)` gives local files, and `read(files)` each class's name and images."""

    name: str
    shape: tuple[int, int, int]
    locate: Callable[[Path | None], list[Path]]
    read: Callable[[Sequence[Path]], Groups]


@contextlib.contextmanager
def reading(archive: Path) -> Iterator[None]:
    """Turn the faults of a damaged download into an error that names it."""
    try:
        yield
    except (*archives.FAULTS, KeyError, OSError, json.JSONDecodeError) as error:
        raise MetajaxError(
            f"{archive} is truncated, damaged or not the expected file ({error}). "
            "Replace it with a complete copy, or move it away to have it downloaded."
        ) from error


def _ink(archive: zipfile.ZipFile, names: Sequence[str]) -> np.ndarray:
    drawings = [images.decode(archive.read(n), f"{n} in {archive.filename}", 1, 105) for n in names]
    return 255 - np.stack(drawings)


def _read_omniglot(files: Sequence[Path]) -> Groups:
    """Classes are named like "background/Greek/character01"."""
    for part, file in zip(("background", "evaluation"), files, strict=True):
        with reading(file), zipfile.ZipFile(file) as archive:
            drawings = collections.defaultdict(list)
            for name in sorted(archive.namelist()):
                member = PurePosixPath(name)
                if member.match("*/character*/[!.]*.png"):
                    drawings["/".join(member.parts[-3:-1])].append(name)
            if not drawings:
                raise KeyError("it holds no drawings")
            for character, names in drawings.items():
                yield f"{part}/{character}", _ink(archive, names)


def _read_lake_runs(files: Sequence[Path]) -> Groups:
    """Classes are named like "run01/class08", and hold the support image and then the query."""
    with reading(files[0]), zipfile.ZipFile(files[0]) as archive:
        for run in range(1, 21):
            for line in archive.read(f"run{run:02}/class_labels.txt").decode().splitlines():
                query, support = line.split()
                yield f"run{run:02}/{PurePosixPath(support).stem}", _ink(archive, [support, query])


def _locate_cifar(path: Path | None) -> list[Path]:
    if path is not None and path.is_file():
        return [path]
    for root in data_roots(path):
        for folder in (root / "cifar100", root):
            # Upstream's name is the shortest, so the whole set wins over a subset beside it.
            found = sorted(folder.glob("cifar-100-binary*.tar.gz"), key=lambda f: len(f.name))
            if found:
                return found[:1]
    return [fetch(CIFAR_FILE, path)]


def _read_cifar(files: Sequence[Path]) -> Groups:
    """Few-shot splits pool the training and test images."""
    with reading(files[0]), tarfile.open(files[0], "r|*") as archive:
        contents = {}
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                contents[PurePosixPath(member.name).name] = stream.read()
        names = contents["fine_label_names.txt"].decode().split()
        data = contents["train.bin"] + contents["test.bin"]
        if len(data) % _CIFAR_RECORD:
            raise EOFError("its last record is cut short")
    records = np.frombuffer(data, np.uint8).reshape(-1, _CIFAR_RECORD)
    for label, name in enumerate(names):
        yield name, records[records[:, 1] == label, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _ravi_rows(file: Path) -> list[tuple[str, str]]:
    with reading(file), file.open(newline="", encoding="utf-8-sig") as lines:
        return [(row["filename"], row["label"]) for row in csv.DictReader(lines)]


def _locate_mini_imagenet(path: Path | None) -> list[Path]:
    """The three lists, and then every image that they name."""
    roots = data_roots(path)
    folders = [root / "mini_imagenet" for root in roots if (root / "mini_imagenet").is_dir()]
    folders += roots[:1] if path is not None else []
    found: dict[str, Path] = {}
    for folder in folders:
        for place, _, names in os.walk(folder, followlinks=True):
            for name in fnmatch.filter(names, "n*.[jJ][pP][gG]"):
                found.setdefault(name.lower(), Path(place, name))
    remedy = (
        "ImageNet's terms do not allow a download here. Put your own copy, with the file names of "
        f"the Ravi lists, anywhere under {folders[0] if folders else roots[0] / 'mini_imagenet'}."
    )
    if not found:
        raise MetajaxError(f"Found no miniImageNet images. {remedy}")
    lists = [fetch(file, path) for file in RAVI_FILES.values()]
    wanted = [name.lower() for file in lists for name, _ in _ravi_rows(file)]
    if missing := [name for name in wanted if name not in found]:
        raise MetajaxError(
            f"miniImageNet lacks {len(missing)} images, such as {missing[0]}. {remedy}"
        )
    return [*lists, *(found[name] for name in wanted)]


def _read_mini_imagenet(files: Sequence[Path]) -> Groups:
    """Classes are named like "train/n01532829"."""
    pictures = iter(files[len(RAVI_FILES) :])
    members = collections.defaultdict(list)
    for split, file in zip(RAVI_FILES, files, strict=False):
        for _, label in _ravi_rows(file):
            members[f"{split}/{label}"].append(next(pictures))
    for name, paths in members.items():
        # The benchmark squeezes each photograph into a square, and does not crop it.
        yield name, images.resize([images.decode(p.read_bytes(), str(p), 3) for p in paths], 84)


OMNIGLOT = Source(
    "omniglot", (105, 105, 1), lambda path: [fetch(f, path) for f in OMNIGLOT_FILES], _read_omniglot
)
LAKE_RUNS = Source(
    "lake_runs", (105, 105, 1), lambda path: [fetch(LAKE_RUNS_FILE, path)], _read_lake_runs
)
CIFAR100 = Source("cifar100", (32, 32, 3), _locate_cifar, _read_cifar)
MINI_IMAGENET = Source("mini_imagenet", (84, 84, 3), _locate_mini_imagenet, _read_mini_imagenet)
