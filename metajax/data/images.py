"""Decoding and resizing images."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from metajax.errors import MetajaxError

_LANCZOS = Image.Resampling.LANCZOS


def decode(data: bytes, name: str, channels: int, size: int | None = None) -> np.ndarray:
    """Decode an image as (height, width, channels) bytes, centre-cropped to `size` if given."""
    try:
        image = Image.open(io.BytesIO(data)).convert("L" if channels == 1 else "RGB")
    except (OSError, SyntaxError) as error:
        raise MetajaxError(
            f"{name} is not a readable image. Replace it with a good copy."
        ) from error
    if size is not None:
        image = ImageOps.fit(image, (size, size), _LANCZOS)
    return np.atleast_3d(np.asarray(image))


def resize(images: np.ndarray | Sequence[np.ndarray], size: int) -> np.ndarray:
    """Scale each image, of shape (height, width, channels), to `size` x `size`."""

    def scaled(pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[:2] == (size, size):
            return pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        return np.atleast_3d(np.asarray(image.resize((size, size), _LANCZOS)))

    return np.stack([scaled(pixels) for pixels in images])
