"""Decoding and resizing images."""

import dataclasses
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from metajax.errors import MetajaxError

MOST_PIXELS = 120_000_000
_LONGEST_ASPECT = 16
_LANCZOS = Image.Resampling.LANCZOS


@dataclasses.dataclass(frozen=True)
class Framing:
    """Scales an image's shorter side to `shorter_side`, and crops `size` pixels from its centre.

    Attributes:
        inverted: For models of drawings, which take dark ink as 1.
        rounds_margins: Round half a pixel of margin to even, as torchvision does, and not down.
    """

    size: int
    channels: int = 3
    shorter_side: int | None = None
    resampling: str = "lanczos"
    inverted: bool = False
    rounds_margins: bool = False

    def at(self, size: int) -> "Framing":
        """The same part of each image, at another size."""
        shorter = self.shorter_side and self.shorter_side * size // self.size
        return dataclasses.replace(self, size=size, shorter_side=shorter)

    def __call__(self, image: Image.Image) -> np.ndarray:
        """The image as (size, size, channels) bytes."""
        image = _plain(image, self.channels)
        image = ImageOps.invert(image) if self.inverted else image
        # Scaling all of a long, thin image would take memory for what is then cropped away.
        kept = np.minimum(image.size, _LONGEST_ASPECT * min(image.size))
        image = image if tuple(kept) == image.size else _centre(image, kept, np.floor)
        scaled = kept * (self.shorter_side or self.size) // kept.min()
        image = image.resize(tuple(scaled), Image.Resampling[self.resampling.upper()])
        rounding = np.round if self.rounds_margins else np.floor
        return np.atleast_3d(np.asarray(_centre(image, np.full(2, self.size), rounding)))


def _centre(image: Image.Image, size: np.ndarray, rounding: Callable[..., Any]) -> Image.Image:
    corner = rounding((image.size - size) / 2)
    return image.crop((*corner, *(corner + size)))


def read_image(file: BinaryIO, name: str) -> Image.Image:
    """Decode an image, and turn it as its EXIF data says."""
    too_large = MetajaxError(
        f"{name} has over {MOST_PIXELS // 10**6} million pixels. Scale it down, or remove it."
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file)
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except MetajaxError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise MetajaxError(
            f"{name} is not a readable image. Replace it with a good copy, or remove it."
        ) from error
    return image


def image_of(pixels: np.ndarray) -> Image.Image:
    """The image in an array of bytes, or of floats in [0, 1], with any channels last."""
    is_float = pixels.dtype.kind in "bf" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 1
    is_shaped = pixels.size and (pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,)))
    if not (is_shaped and (is_float or pixels.dtype == np.uint8)):
        raise MetajaxError(
            f"An array of {pixels.dtype} and shape {pixels.shape} is not an image. Pass (height, "
            "width) or (height, width, channels), as uint8 or as floats from 0 to 1."
        )
    levels = np.round(pixels * 255.0).astype(np.uint8) if is_float else pixels
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)


def decode(data: bytes, name: str, channels: int, size: int | None = None) -> np.ndarray:
    """Decode an image as (height, width, channels) bytes, centre-cropped to `size` if given."""
    image = read_image(io.BytesIO(data), name)
    if size is None:
        return np.atleast_3d(np.asarray(_plain(image, channels)))
    return Framing(size, channels)(image)


def _plain(image: Image.Image, channels: int) -> Image.Image:
    """The image in grey or colour bytes, as a viewer shows it on a white page."""
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these at 255, and so turn most of a 16-bit image white.
        white = 1 if image.mode == "F" else 2**16 - 1
        levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def resize(images: np.ndarray | Sequence[np.ndarray], size: int) -> np.ndarray:
    """Scale each image, of shape (height, width, channels), to `size` x `size`."""

    def scaled(pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[:2] == (size, size):
            return pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        return np.atleast_3d(np.asarray(image.resize((size, size), _LANCZOS)))

    return np.stack([scaled(pixels) for pixels in images])
