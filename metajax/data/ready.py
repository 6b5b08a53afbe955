"""A cache of decoded, resized classes, so that only the first run waits for TFDS."""

import contextlib
import hashlib
import logging
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import numpy as np

from metajax.data import images
from metajax.data.classes import Classes
from metajax.data.download import digest
from metajax.data.sources import Groups, Source
from metajax.storage import cache_directory, replacing

_FORMAT = 1
_logger = logging.getLogger("metajax")


def named_classes(source: Source, path: Path | None, size: int) -> Classes:
    """All the classes of `source`, as images of `size` x `size`."""
    files = source.locate(path)
    # Another copy may hold other images, as a subset does, so the cache goes by content.
    version = _fingerprint(files)

    def read() -> Groups:
        from metajax.data.builders import prepared_groups

        for name, pixels in prepared_groups(source, files, cache_directory() / "tfds" / version):
            yield name, images.resize(pixels, size)

    return _cached(source.name, f"{version} {size}", read)


def catalogue_classes(name: str, path: Path | None, size: int | None) -> Classes:
    """All the classes of the TFDS catalogue's data set `name`."""

    def read() -> Groups:
        from metajax.data.catalogue import catalogue_groups

        return catalogue_groups(name, path, size)

    place = path.resolve() if path else os.environ.get("TFDS_DATA_DIR")
    return _cached(f"tfds:{name}", f"{place} {size}", read)


def _cached(title: str, version: str, read: Callable[[], Groups]) -> Classes:
    key = hashlib.sha256(f"{_FORMAT} {title} {version}".encode()).hexdigest()[:24]
    folder = cache_directory() / "ready"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{key}.npz"
    with filelock.FileLock(folder / "lock"):
        with (
            contextlib.suppress(FileNotFoundError, zipfile.BadZipFile, EOFError),
            file.open("rb") as stream,
        ):
            stored = np.load(stream)
            return Classes(stored["x"], stored["counts"], tuple(stored["names"].tolist()), title)
        _logger.info("Preparing %s; later runs will use the cached copy.", title)
        classes = Classes.from_groups(dict(sorted(read(), key=lambda group: group[0])), title)
        with replacing(file) as partial:
            np.savez(partial, x=classes.x, counts=classes.counts, names=np.array(classes.names))
        return classes


def _fingerprint(files: Sequence[Path]) -> str:
    # Reading thousands of photographs would take too long; their sizes tell copies apart.
    marks = [str(f.stat().st_size) if f.suffix.lower() == ".jpg" else digest(f) for f in files]
    return hashlib.sha256(" ".join(marks).encode()).hexdigest()[:16]
