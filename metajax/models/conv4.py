"""Conv-4, the usual network of few-shot image benchmarks."""

import itertools
from collections.abc import Sequence

import jax
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.batch_norm import BatchNorm
from metajax.models.conv_norm import STAGES, ConvNorm, pooled_pixels, require_images


class Conv4(nnx.Module):
    """Four blocks of 3x3 convolution, batch norm and ReLU, then a linear head.

    Args:
        channels: The channels of the input images, which are (batch, height, width, channels).
        width: The channels of every block, or of each of the four.
        outputs: The width of the head. None leaves it out, which makes an encoder.
        pool: Whether each block ends in a 2x2 max-pool and the last map is flattened. Otherwise
            the convolutions have stride 2 and the last map is averaged, as in the MAML paper's
            Omniglot network.
        image_size: The side of the images, or (height, width). It sizes a pooled network's head.
        average: Average a pooled network's last map too, which suits textures and scenes.
        centred_head: Standardise the features by batch norm, and start the head at zero. One
            gradient step on such a head compares queries with class means, so MAML learns sooner.
    """

    splits_rows = True

    def __init__(
        self,
        channels: int = 1,
        width: int | Sequence[int] = 64,
        outputs: int | None = None,
        pool: bool = True,
        image_size: int | tuple[int, int] = 28,
        *,
        average: bool = False,
        centred_head: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        sides = (image_size, image_size) if isinstance(image_size, int) else image_size
        widths = [width] * STAGES if isinstance(width, int) else list(width)
        if len(widths) != STAGES:
            raise MetajaxError(f"Conv-4 takes one width or four, not {len(widths)}.")
        features = widths[-1] * (pooled_pixels("Conv-4", *sides) if pool and not average else 1)
        self.average = average
        self.pool, self.channels, self.output_size = pool, channels, outputs or features
        sizes = itertools.pairwise([channels, *widths])
        self.blocks = nnx.List([ConvNorm(a, b, 3, 1 if pool else 2, rngs) for a, b in sizes])
        start = nnx.initializers.zeros if centred_head else nnx.initializers.lecun_normal()
        self.head = nnx.Linear(features, outputs, kernel_init=start, rngs=rngs) if outputs else None
        self.centre = (
            BatchNorm(features, momentum=0.9, use_bias=False, use_scale=False, rngs=rngs)
            if centred_head
            else None
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape
        require_images("Conv-4", shape, self.channels)
        pixels = pooled_pixels("Conv-4", *shape[1:3]) if self.pool else None
        for block in self.blocks:
            x = nnx.relu(block(x))
            x = nnx.max_pool(x, (2, 2), (2, 2)) if self.pool else x
        x = (
            x.reshape(len(x), pixels * x.shape[-1])
            if pixels and not self.average
            else x.mean((1, 2))
        )
        if self.head is None:
            return x
        if x.shape[1] != self.head.in_features:
            raise MetajaxError(
                f"This Conv-4 was built for another image size. Pass image_size={shape[1:3]}."
            )
        return self.head(x if self.centre is None else self.centre(x))
