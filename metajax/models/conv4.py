"""Conv-4, the usual network of few-shot image benchmarks."""

import itertools
from collections.abc import Sequence

import jax
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.batch_norm import BatchNorm, counted_rows, moving_average
from metajax.models.split_rows import merged
from metajax.ops.blocks import conv_block

_BLOCKS = 4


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
        centred_head: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        sides = (image_size, image_size) if isinstance(image_size, int) else image_size
        widths = [width] * _BLOCKS if isinstance(width, int) else list(width)
        if len(widths) != _BLOCKS:
            raise MetajaxError(f"Conv-4 takes one width or four, not {len(widths)}.")
        features = widths[-1] * ((sides[0] >> _BLOCKS) * (sides[1] >> _BLOCKS) if pool else 1)
        if features == 0:
            raise MetajaxError(
                f"A pooled Conv-4 needs images of at least 16x16, not {sides[0]}x{sides[1]}. "
                "Use larger images, or turn pool off."
            )
        self.pool, self.channels, self.output_size = pool, channels, outputs or features
        sizes = itertools.pairwise([channels, *widths])
        self.blocks = nnx.List([_Block(before, after, pool, rngs) for before, after in sizes])
        start = nnx.initializers.zeros if centred_head else nnx.initializers.lecun_normal()
        self.head = nnx.Linear(features, outputs, kernel_init=start, rngs=rngs) if outputs else None
        self.centre = (
            BatchNorm(features, momentum=0.9, use_bias=False, use_scale=False, rngs=rngs)
            if centred_head
            else None
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape
        if x.ndim != 4 or shape[3] != self.channels:
            raise MetajaxError(
                f"This Conv-4 takes (batch, height, width, {self.channels}), but got {shape}. "
                "Put channels last, and build it with the channels that the images have."
            )
        for block in self.blocks:
            x = block(x)
        x = x.reshape(len(x), -1) if self.pool else x.mean((1, 2))
        if self.head is None:
            return x
        if x.shape[1] != self.head.in_features:
            raise MetajaxError(
                f"This Conv-4 was built for another image size. Pass image_size={shape[1:3]}."
            )
        return self.head(x if self.centre is None else self.centre(x))


class _Block(nnx.Module):
    def __init__(self, channels: int, width: int, pool: bool, rngs: nnx.Rngs) -> None:
        initializer = nnx.initializers.glorot_uniform()
        self.kernel = nnx.Param(initializer(rngs.params(), (3, 3, channels, width), "float32"))
        self.norm = BatchNorm(width, momentum=0.9, rngs=rngs)
        self.pool = pool

    def __call__(self, x: jax.Array) -> jax.Array:
        norm = self.norm
        assert norm.scale is not None and norm.bias is not None
        y, used = conv_block(
            x,
            self.kernel[...],
            norm.scale[...],
            norm.bias[...],
            pool=self.pool,
            statistics=norm.stored() if norm.use_running_average else None,
            mask=counted_rows(len(x)),
            epsilon=norm.epsilon,
            merge=merged,
        )
        if not norm.use_running_average:
            norm.store(moving_average(norm.stored(), used, norm.momentum))
        return y
