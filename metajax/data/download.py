"""Finds a data set's files on disk, or else downloads them."""

import hashlib
import http.client
import logging
import os
import shutil
import threading
import urllib.request
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from metajax.errors import MetajaxError
from metajax.storage import cache_directory, replacing

_PATIENCE_SECONDS = 6
_logger = logging.getLogger("metajax")


class RemoteFile(NamedTuple):
    """A file's place in a data folder, its upstream address and upstream's checksum."""

    place: str
    url: str
    sha256: str | None = None


def data_roots(path: Path | None) -> list[Path]:
    """The folders to search, in order: the one given, `METAJAX_DATA`, then past downloads."""
    if path is not None and not path.exists():
        raise MetajaxError(f"The data folder {path} does not exist. Check its path.")
    roots = [] if path is None else [path if path.is_dir() else path.parent]
    if os.environ.get("METAJAX_DATA"):
        roots.append(Path(os.environ["METAJAX_DATA"]).expanduser())
    return [*roots, cache_directory() / "downloads"]


def find(place: str, path: Path | None) -> Path | None:
    """The file that has this `place` in a data folder, if there is a local copy."""
    parts = Path(place).parts
    # A root may be a whole data folder, this data set's folder, or the file's own.
    places = (root.joinpath(*parts[i:]) for root in data_roots(path) for i in range(len(parts)))
    return next(filter(Path.is_file, places), None)


def fetch(file: RemoteFile, path: Path | None) -> Path:
    """A local copy of `file`. The user's own copy may be repacked, so it has no checksum."""
    if found := find(file.place, path):
        return found
    roots = data_roots(path)
    mirror = os.environ.get("METAJAX_MIRROR")
    url = f"{mirror.rstrip('/')}/{file.place}" if mirror else file.url
    target, by_hand = roots[-1] / file.place, roots[0] / file.place
    _logger.info("Downloading %s", url)
    with connect(url, by_hand) as response, replacing(target) as partial:
        with partial.open("wb") as output:
            try:
                shutil.copyfileobj(response, output)
            except (ConnectionError, TimeoutError, http.client.HTTPException) as error:
                raise _failure(url, error, by_hand) from error
        if response.length:
            raise _failure(url, "the connection closed early", by_hand)
        if file.sha256 and digest(partial) != file.sha256:
            raise _failure(url, "the checksum is wrong", by_hand)
    return target


def connect(url: str, by_hand: Path) -> Any:
    """Open `url`, or say within seconds that the file can be put at `by_hand` instead."""
    opened: Future[Any] = Future()

    def attempt() -> None:
        try:
            opened.set_result(urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS))
        except Exception as error:
            opened.set_exception(error)

    # A socket's timeout does not cover name look-up, and starts anew for each address.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return opened.result(_PATIENCE_SECONDS)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _failure(url, str(error) or "no answer", by_hand) from error


def digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _failure(url: str, cause: object, by_hand: Path) -> MetajaxError:
    return MetajaxError(
        f"Could not download {url} ({cause}). "
        f"Get {by_hand.name} some other way, save it as {by_hand}, and run this again."
    )
