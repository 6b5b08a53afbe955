"""DINOv2's vision transformer (Oquab et al., 2023)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from metajax.errors import MetajaxError
from metajax.models.conv_norm import require_images, standardized
from metajax.models.transformer import Attention, FeedForward, layer_norm

# PyTorch's bicubic kernel has this slope, where JAX's has -0.5.
_SLOPE = -0.75


@dataclasses.dataclass(frozen=True)
class Dinov2Shape:
    """The sizes of a `Dinov2`. It was trained on `grid` x `grid` patches of `patch` pixels."""

    patch: int
    grid: int
    width: int
    hidden: int
    heads: int
    depth: int
    epsilon: float
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


class Dinov2(nnx.Module):
    """Embeds colour images of any size, with values in [0, 1], as their class token."""

    splits_rows = True

    def __init__(self, shape: Dinov2Shape, *, rngs: nnx.Rngs) -> None:
        self.shape, self.output_size = shape, shape.width
        self.patches = nnx.Linear(3 * shape.patch**2, shape.width, rngs=rngs)
        self.class_token = nnx.Param(jnp.zeros(shape.width, jnp.float32))
        self.positions = nnx.Param(jnp.zeros((1 + shape.grid**2, shape.width), jnp.float32))
        self.layers = nnx.List([_Layer(shape, rngs) for _ in range(shape.depth)])
        self.norm = layer_norm(shape.width, shape.epsilon, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        require_images("DINOv2", x.shape, 3)
        side, grid, positions = self.shape.patch, self.shape.grid, self.positions[...]
        down, across = x.shape[1] // side, x.shape[2] // side
        if not down * across:
            raise MetajaxError(f"DINOv2 needs images of at least {side}x{side}. Use larger ones.")
        x = standardized(
            x[:, : down * side, : across * side], self.shape.mean, self.shape.deviation
        )
        x = x.reshape(len(x), down, side, across, -1).swapaxes(2, 3)
        rows, columns = (_bicubic(size, grid).astype(x.dtype) for size in (down, across))
        places = jnp.einsum("ai,bj,ijc->abc", rows, columns, positions[1:].reshape(grid, grid, -1))
        x = self.patches(x.reshape(len(x), down * across, -1)) + places.reshape(down * across, -1)
        first = jnp.broadcast_to(self.class_token[...] + positions[0], x[:, :1].shape)
        x = jnp.concatenate([first, x], 1)
        for index, layer in enumerate(self.layers, start=1):
            x = layer(x, 1 if index == len(self.layers) else x.shape[1])
        return self.norm(x[:, 0])


class _Layer(nnx.Module):
    def __init__(self, shape: Dinov2Shape, rngs: nnx.Rngs) -> None:
        self.attention_norm = layer_norm(shape.width, shape.epsilon, rngs)
        self.attention = Attention(shape.width, shape.heads, rngs)
        self.attention_gain = nnx.Param(jnp.ones(shape.width, jnp.float32))
        self.forward_norm = layer_norm(shape.width, shape.epsilon, rngs)
        self.forward = FeedForward(shape.width, shape.hidden, rngs)
        self.forward_gain = nnx.Param(jnp.ones(shape.width, jnp.float32))

    def __call__(self, x: jax.Array, kept: int) -> jax.Array:
        """The next state of the first `kept` tokens."""
        context = self.attention_norm(x)
        x = x[:, :kept] + self.attention_gain[...] * self.attention(context[:, :kept], context)
        return x + self.forward_gain[...] * self.forward(self.forward_norm(x))


def _bicubic(size: int, source: int) -> np.ndarray:
    """The matrix that resamples `source` values to `size`, repeating those at the edges."""
    centres = (np.arange(size) + 0.5) * source / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    near, far = ((_SLOPE + 2) * d - _SLOPE - 3) * d**2 + 1, _SLOPE * (((d - 5) * d + 8) * d - 4)
    places = np.eye(source)[taps.clip(0, source - 1)]
    return np.einsum("st,sti->si", np.where(d <= 1, near, far), places)
