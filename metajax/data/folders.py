"""The images in a folder or an archive, and the classes that their folders name."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from PIL import Image

from metajax.data.archives import members
from metajax.data.images import read_image
from metajax.errors import MetajaxError

_COMMON_IMAGES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
# Pillow cannot decode HEIC, but such a photograph should be named, not passed over.
IMAGES = (*_COMMON_IMAGES, ".heic", ".heif", ".jfif", ".pbm", ".pgm", ".ppm")
_SPLIT_NAMES = ("train(ing)?", "val(id(ation)?)?|dev", "test(ing)?")


class ImageFile(NamedTuple):
    """An image that is not decoded yet. `folders` lead to it from the root."""

    name: str
    folders: tuple[str, ...]
    open: Callable[[], BinaryIO]

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "ImageFile":
        return cls(os.fspath(path), (), lambda: Path(path).open("rb"))

    def read(self) -> Image.Image:
        with self.open() as file:
            return read_image(file, self.name)


def image_files(root: Path) -> list[ImageFile]:
    """Every image under `root`, less hidden files and folders, in the order of their names."""
    found = [
        ImageFile(str(root / place), tuple(map(_composed, place.parts[:-1])), open_file)
        for place, open_file in (_in_folder(root) if root.is_dir() else members(root, _is_image))
        if _is_image(place)
    ]
    if not found:
        raise MetajaxError(f"{root} holds no images. Pass a folder of files such as JPEG or PNG.")
    return sorted(found, key=lambda file: (file.folders, _composed(file.name)))


def labelled_images(root: Path) -> tuple[list[ImageFile], list[str]]:
    """The images under `root`, and for each the name of its class's folder.

    Folders that hold everything, as the top one of an archive does, name no class.
    """
    files = image_files(root)
    depth = len(os.path.commonprefix([file.folders for file in files]))  # noqa: RUF071
    depth -= depth > 0 and all(len(file.folders) == depth for file in files)
    for file in (file for file in files if len(file.folders) == depth):
        raise MetajaxError(
            f"{file.name} is in no class's folder. Put each image in a folder named for its class."
        )
    labels = [file.folders[depth] for file in files]
    if all(re.fullmatch("|".join(_SPLIT_NAMES), label.lower()) for label in labels) and any(
        len(file.folders) > depth + 1 for file in files
    ):
        raise MetajaxError(
            f"The folders in {root}, such as {labels[0]!r}, are splits and not classes. "
            "Pass one of them."
        )
    named = set(labels)
    for folder in _folders_in(root.joinpath(*files[0].folders[:depth])):
        if _composed(folder.name) not in named:
            raise MetajaxError(f"{folder} holds no images. Add some, or remove the folder.")
    return files, labels


def split_folders(root: Path) -> list[Path] | None:
    """The training, validation and test folders, if `root` holds just those."""
    found = _folders_in(root)
    parts = [p for name in _SPLIT_NAMES for p in found if re.fullmatch(name, p.name.lower())]
    return parts if len(parts) == len(found) == len(_SPLIT_NAMES) else None


def _folders_in(root: Path) -> list[Path]:
    return sorted(path for path in root.glob("*") if path.is_dir() and not _is_hidden(path.name))


def _in_folder(root: Path) -> Iterator[tuple[PurePosixPath, Callable[[], BinaryIO]]]:
    def fail(error: OSError) -> None:
        raise error

    for folder, below, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        # A link back to a folder on the way here would never end.
        above = {path.resolve() for path in (here, *here.parents)}
        below[:] = [n for n in below if not _is_hidden(n) and (here / n).resolve() not in above]
        for path in (here / name for name in names):
            yield PurePosixPath(*path.relative_to(root).parts), ImageFile.at(path).open


def _is_image(place: PurePosixPath) -> bool:
    return place.suffix.lower() in IMAGES and not any(map(_is_hidden, place.parts))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _composed(name: str) -> str:
    """macOS stores an accent as a character of its own, where keyboards type one for both."""
    return unicodedata.normalize("NFC", name)
