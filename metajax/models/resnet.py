"""The ImageNet ResNets (He et al., 2016), from ResNet-18 to ResNet-152."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from metajax.models.conv_norm import ConvNorm, require_images, standardized

_FIRST_WIDTH, _EXPANSION, _EPSILON = 64, 4, 1e-5


@dataclasses.dataclass(frozen=True)
class ResNetShape:
    """The blocks in each stage of a `ResNet`, and whether they are bottlenecks."""

    blocks: tuple[int, ...]
    bottleneck: bool
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


class ResNet(nnx.Module):
    """Embeds colour images of any size, with values in [0, 1], as their mean last features."""

    splits_rows = True

    def __init__(self, shape: ResNetShape, *, rngs: nnx.Rngs) -> None:
        self.shape, channels = shape, _FIRST_WIDTH
        self.stem = _unit(3, channels, 7, 2, rngs)
        self.stages: nnx.List[nnx.List[_Block]] = nnx.List()
        for stage, count in enumerate(shape.blocks):
            self.stages.append(nnx.List())
            for index in range(count):
                stride = 2 if stage and not index else 1
                block = _Block(channels, _FIRST_WIDTH << stage, stride, shape.bottleneck, rngs)
                self.stages[-1].append(block)
                channels = block.features
        self.output_size = channels

    def __call__(self, x: jax.Array) -> jax.Array:
        require_images("ResNet", x.shape, 3)
        x = jax.nn.relu(self.stem(standardized(x, self.shape.mean, self.shape.deviation)))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in (block for stage in self.stages for block in stage):
            x = block(x)
        return x.mean((1, 2))


class _Block(nnx.Module):
    def __init__(
        self, channels: int, width: int, stride: int, bottleneck: bool, rngs: nnx.Rngs
    ) -> None:
        self.features = _EXPANSION * width if bottleneck else width
        sizes = [(channels, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            sizes = [
                (channels, width, 1, 1),
                (width, width, 3, stride),
                (width, self.features, 1, 1),
            ]
        self.convs = nnx.List([_unit(*size, rngs) for size in sizes])
        is_same = stride == 1 and channels == self.features
        self.shortcut = None if is_same else _unit(channels, self.features, 1, stride, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.convs[0](x)
        for conv in self.convs[1:]:
            y = conv(jax.nn.relu(y))
        return jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class _StoredNorm(nnx.Module):
    """Batch norm that keeps its pretrained statistics, which a few examples would only spoil."""

    def __init__(self, width: int) -> None:
        zeros, ones = jnp.zeros(width, jnp.float32), jnp.ones(width, jnp.float32)
        self.scale, self.bias = nnx.Param(ones), nnx.Param(zeros)
        self.mean, self.var = nnx.BatchStat(zeros), nnx.BatchStat(ones)

    def __call__(self, x: jax.Array) -> jax.Array:
        gain = self.scale[...] * jax.lax.rsqrt(self.var[...] + _EPSILON)
        return x * gain + (self.bias[...] - self.mean[...] * gain)


def _unit(channels: int, width: int, side: int, stride: int, rngs: nnx.Rngs) -> ConvNorm:
    return ConvNorm(channels, width, side, stride, rngs, _StoredNorm(width))
