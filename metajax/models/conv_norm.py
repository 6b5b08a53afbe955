"""The unit that the bundled image models are made of."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from metajax.errors import MetajaxError
from metajax.models.batch_norm import BatchNorm

STAGES = 4


class ConvNorm(nnx.Module):
    """A square convolution with no bias, padded by half its side, then batch norm."""

    def __init__(
        self,
        channels: int,
        width: int,
        side: int,
        stride: int,
        rngs: nnx.Rngs,
        norm: nnx.Module | None = None,
    ) -> None:
        shape = (side, side, channels, width)
        self.kernel = nnx.Param(nnx.initializers.glorot_uniform()(rngs.params(), shape, "float32"))
        self.norm: Any = BatchNorm(width, momentum=0.9, rngs=rngs) if norm is None else norm
        self.strides, self.padding = (stride, stride), ((side // 2, side // 2),) * 2

    def __call__(self, x: jax.Array) -> jax.Array:
        dtype, layout = jnp.result_type(x, self.kernel[...]), ("NHWC", "HWIO", "NHWC")
        x, kernel = x.astype(dtype), self.kernel[...].astype(dtype)
        z = lax.conv_general_dilated(
            x, kernel, self.strides, self.padding, dimension_numbers=layout
        )
        return self.norm(z)


def require_images(model: str, shape: tuple[int, ...], channels: int) -> None:
    """Refuse a batch that is not of images with `channels` last."""
    if len(shape) != 4 or shape[3] != channels:
        raise MetajaxError(
            f"This {model} takes (batch, height, width, {channels}), but got {shape}. "
            "Put channels last, and build it with the channels that the images have."
        )


def pooled_pixels(model: str, height: int, width: int) -> int:
    """The pixels that are left after every stage has halved the image."""
    if min(height, width) < 2**STAGES:
        raise MetajaxError(
            f"A pooled {model} needs images of at least 16x16, not {height}x{width}. "
            "Use larger images, or a Conv-4 with pool off."
        )
    return (height >> STAGES) * (width >> STAGES)


def standardized(x: jax.Array, mean: Sequence[float], deviation: Sequence[float]) -> jax.Array:
    """Images with values in [0, 1], on the scale that a network was pretrained at."""
    return (x - jnp.asarray(mean, x.dtype)) / jnp.asarray(deviation, x.dtype)
