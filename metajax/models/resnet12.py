"""ResNet-12, the usual larger network of few-shot image benchmarks."""

import itertools
from collections.abc import Sequence

import jax
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.conv_norm import STAGES, ConvNorm, pooled_pixels, require_images

_LEAK = 0.1


class ResNet12(nnx.Module):
    """Four residual stages of three 3x3 convolutions and a max-pool, a spatial mean and a head.

    Args:
        channels: The channels of the input images, which are (batch, height, width, channels).
        width: The channels of the first stage, which double at each later one; or of all four.
        outputs: The width of the linear head. None leaves it out, which makes an encoder.
    """

    splits_rows = True

    def __init__(
        self,
        channels: int = 3,
        width: int | Sequence[int] = 64,
        outputs: int | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [width << i for i in range(STAGES)] if isinstance(width, int) else list(width)
        if len(widths) != STAGES:
            raise MetajaxError(f"ResNet-12 takes one width or four, not {len(widths)}.")
        self.channels, self.output_size = channels, outputs or widths[-1]
        sizes = itertools.pairwise([channels, *widths])
        self.stages = nnx.List([_Stage(before, after, rngs) for before, after in sizes])
        self.head = nnx.Linear(widths[-1], outputs, rngs=rngs) if outputs else None

    def __call__(self, x: jax.Array) -> jax.Array:
        require_images("ResNet-12", x.shape, self.channels)
        pooled_pixels("ResNet-12", *x.shape[1:3])
        for stage in self.stages:
            x = stage(x)
        x = x.mean((1, 2))
        return x if self.head is None else self.head(x)


class _Stage(nnx.Module):
    def __init__(self, channels: int, width: int, rngs: nnx.Rngs) -> None:
        self.blocks = nnx.List([ConvNorm(n, width, 3, 1, rngs) for n in (channels, width, width)])
        self.shortcut = ConvNorm(channels, width, 1, 1, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        first, second, third = self.blocks
        y = third(nnx.leaky_relu(second(nnx.leaky_relu(first(x), _LEAK)), _LEAK))
        # Pooling first gives the same result, and leaves the activation a quarter of the work.
        return nnx.leaky_relu(nnx.max_pool(y + self.shortcut(x), (2, 2), (2, 2)), _LEAK)
