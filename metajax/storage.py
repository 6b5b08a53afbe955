"""Where metajax keeps its caches, and how it writes a file safely."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from metajax.errors import MetajaxError

Value = TypeVar("Value")


def cache_directory() -> Path:
    """`METAJAX_CACHE`, or else the user's cache folder. All of it can be rebuilt."""
    chosen = os.environ.get("METAJAX_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("metajax")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `path` whole or not at all."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def from_record(kind: Callable[..., Value], record: Mapping[str, Any]) -> Value:
    """An immutable value from its fields, whose tuples JSON turned into lists."""
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in record.items()})


def require_readable(path: Path, stored: int, newest: int) -> None:
    """Refuse what a later version stored."""
    if stored > newest:
        raise MetajaxError(
            f"{path} has format {stored}, and this metajax reads up to {newest}. Upgrade metajax."
        )
