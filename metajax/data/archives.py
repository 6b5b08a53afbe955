"""The files in a zip or tar archive. Their names never become paths on disk."""

import contextlib
import functools
import io
import lzma
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from metajax.errors import MetajaxError
from metajax.storage import cache_directory

FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
Member = tuple[PurePosixPath, Callable[[], BinaryIO]]
Wanted = Callable[[PurePosixPath], bool]

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MOST_MEMBER_BYTES, _MOST_GROWTH = 2**30, 200


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def members(path: Path, is_wanted: Wanted) -> Iterator[Member]:
    """Each wanted file's place, and a function that opens it, from any thread and in any order."""
    room = max(_MOST_MEMBER_BYTES, _MOST_GROWTH * path.stat().st_size)

    def admitted(name: str, size: int) -> PurePosixPath | None:
        nonlocal room
        place = PurePosixPath(name.replace("\\", "/").lstrip("/"))
        if not is_wanted(place):
            return None
        room -= size
        if size > _MOST_MEMBER_BYTES or room < 0:
            raise MetajaxError(
                f"{path} unpacks to over {_MOST_GROWTH} times its size, or holds a file of over "
                "1 GiB. Unpack it yourself, and pass the folder."
            )
        return place

    def contents(read: Callable[[], bytes]) -> BinaryIO:
        with _reading(path):
            return io.BytesIO(read())

    with _reading(path):
        for place, read in (_zipped if path.suffix.lower() == ".zip" else _tarred)(path, admitted):
            yield place, functools.partial(contents, read)


def _zipped(path: Path, admitted: Any) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    # macOS writes UTF-8 names without saying so.
    archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    for member in archive.infolist():
        if not member.is_dir() and (place := admitted(member.filename, member.file_size)):
            yield place, functools.partial(archive.read, member)


def _tarred(path: Path, admitted: Any) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """Going back in a compressed tar means starting again, so it is unpacked to one file."""
    cache_directory().mkdir(parents=True, exist_ok=True)
    spool, lock = tempfile.TemporaryFile(dir=cache_directory()), threading.Lock()  # noqa: SIM115

    def read(start: int, size: int) -> bytes:
        with lock:
            spool.seek(start)
            return spool.read(size)

    weakref.finalize(read, spool.close)
    found = []
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (place := admitted(member.name, member.size)):
                found.append((place, functools.partial(read, spool.tell(), member.size)))
                shutil.copyfileobj(archive.extractfile(member), spool)  # type: ignore[arg-type]
    yield from found


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    # An encrypted zip raises RuntimeError.
    except (*FAULTS, RuntimeError, UnicodeDecodeError) as error:
        raise MetajaxError(
            f"{path} cannot be read ({error}). Unpack it, or get a new copy."
        ) from error
