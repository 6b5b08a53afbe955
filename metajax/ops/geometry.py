"""The shapes of a two-dimensional convolution."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

Pair = tuple[int, int]


class Geometry(NamedTuple):
    """One convolution, without its batch size: (height, width, in) and (rows, columns, in, out)."""

    image: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: Pair
    padding: tuple[Pair, ...]

    @property
    def outputs(self) -> tuple[int, ...]:
        """The height and width of the result."""
        axes = zip(self.image, self.kernel, self.strides, self.padding, strict=False)
        return tuple(max(0, (size + sum(pad) - taps) // step + 1) for size, taps, step, pad in axes)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one matrix product, with nothing to gather."""
        return self.kernel[:2] == self.strides == (1, 1) and not any(map(any, self.padding))

    def reversed(self) -> "Geometry":
        """At stride 1, the convolution by which a `flipped` kernel maps outputs back to inputs."""
        rows, columns, channels, features = self.kernel
        axes = zip((rows, columns), self.padding, strict=True)
        padding = tuple((taps - 1 - before, taps - 1 - after) for taps, (before, after) in axes)
        kernel = (rows, columns, features, channels)
        return Geometry((*self.outputs, features), kernel, self.strides, padding)


def flipped(kernel: jax.Array) -> jax.Array:
    """The kernel turned half round, with its inputs and outputs swapped."""
    return kernel[..., ::-1, ::-1, :, :].swapaxes(-2, -1)


def pad_images(x: jax.Array, padding: Sequence[Pair]) -> jax.Array:
    """Pad the axes between the batch and the channels with zeros; a negative width crops."""
    widths = [(0, 0, 0), *((*pair, 0) for pair in padding), (0, 0, 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def framed(x: jax.Array, padding: Sequence[Pair], sizes: Sequence[int]) -> jax.Array:
    """Pad before each image as `padding` says, and pad or crop after it to reach `sizes`."""
    axes = zip(padding, sizes, x.shape[1:], strict=False)
    return pad_images(x, [(before, size - before - have) for (before, _), size, have in axes])
