"""A convolutional encoder that keeps its maps, for a learner that looks around in them."""

import itertools
import math
from collections.abc import Sequence

import jax
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.conv_norm import ConvNorm, require_images

_POOLS = 2


class ConvMaps(nnx.Module):
    """Blocks of 3x3 convolution, batch norm and ReLU. The first two end in a 2x2 max-pool.

    The last has no ReLU, so the maps are centred.

    Args:
        channels: The channels of the input images, which are (batch, height, width, channels).
        width: The channels of each block. With no blocks, the maps are the pixels.
        image_size: The side of the images, or (height, width).
    """

    splits_rows = True

    def __init__(
        self,
        channels: int = 1,
        width: Sequence[int] = (32, 64, 64, 16),
        image_size: int | tuple[int, int] = 32,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        sides = (image_size, image_size) if isinstance(image_size, int) else image_size
        widths, halvings = [channels, *width], min(_POOLS, len(width))
        self.channels = channels
        self.output_shape = (sides[0] >> halvings, sides[1] >> halvings, widths[-1])
        self.output_size = math.prod(self.output_shape)
        if not self.output_size:
            raise MetajaxError(
                f"Images of {sides[0]}x{sides[1]} are too small to pool. Use larger."
            )
        self.blocks = nnx.List([ConvNorm(a, b, 3, 1, rngs) for a, b in itertools.pairwise(widths)])

    def __call__(self, x: jax.Array) -> jax.Array:
        require_images("ConvMaps", x.shape, self.channels)
        for index, block in enumerate(self.blocks):
            x = block(x) if index == len(self.blocks) - 1 else nnx.relu(block(x))
            x = nnx.max_pool(x, (2, 2), (2, 2)) if index < _POOLS else x
        return x
