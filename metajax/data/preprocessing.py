"""The three kinds of input, and what makes arrays of each."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from metajax.data.columns import Columns
from metajax.data.folders import ImageFile
from metajax.data.images import Framing, image_of
from metajax.data.prefetch import prefetched
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError
from metajax.storage import from_record

Kind = Literal["images", "text", "numbers"]
Preprocess = Framing | Tokenizing | Columns

_KINDS: dict[Kind, type] = {"images": Framing, "text": Tokenizing, "numbers": Columns}


def kind_taken(preprocess: Preprocess) -> Kind:
    return next(kind for kind, taker in _KINDS.items() if isinstance(preprocess, taker))


def record_of(preprocess: Preprocess) -> dict[str, Any]:
    """`preprocess` as JSON values."""
    return {"kind": kind_taken(preprocess), "settings": dataclasses.asdict(preprocess)}


def preprocess_from(record: dict[str, Any]) -> Preprocess:
    return from_record(_KINDS[record["kind"]], record["settings"])


def prepared(preprocess: Preprocess, inputs: Sequence[Any] | np.ndarray) -> np.ndarray:
    """A row for each input: tokens, floats, or an image in bytes."""
    if isinstance(preprocess, Framing):
        return np.stack(list(framed(preprocess, inputs)))
    return preprocess(inputs)  # type: ignore[arg-type]


def framed(framing: Framing, inputs: Sequence[Any] | np.ndarray) -> Iterator[np.ndarray]:
    """Each image as `framing` makes it. Files are decoded on several threads, a few ahead."""
    return prefetched(lambda image: framing(_opened(image)), inputs)


def _opened(image: Any) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        image = ImageFile.at(image)
    if isinstance(image, ImageFile):
        return image.read()
    if isinstance(image, Image.Image):
        return ImageOps.exif_transpose(image)
    if not hasattr(image, "shape"):
        raise MetajaxError(
            f"A {type(image).__name__} is not an image. Pass a path, a PIL image or an array."
        )
    return image_of(np.asarray(image))
