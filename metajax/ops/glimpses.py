"""Differentiable glimpses of an image, through a grid of Cauchy kernels."""

import jax
import jax.numpy as jnp

_EPSILON = 1e-4


def cauchy_filters(centre: jax.Array, zoom: jax.Array, side: int, size: int) -> jax.Array:
    """The (size, side) weights with which `size` points read an axis of `side` pixels.

    `centre` runs from -1 to 1 across the axis. At a `zoom` of 0 the points span all of it, and
    at 1 or -1 they meet, and are sharpest.
    """
    points = (side - 1) * (centre + 1) / 2
    points += side / size * (1 - jnp.abs(zoom)) * (jnp.arange(size) - (size - 1) / 2)
    width = jnp.exp(1 - 2 * jnp.abs(zoom))
    density = 1 / (jnp.pi * width * (1 + jnp.square((jnp.arange(side) - points[:, None]) / width)))
    return density / (density.sum(1, keepdims=True) + _EPSILON)


def glimpse(image: jax.Array, window: jax.Array, size: int) -> jax.Array:
    """The (size, size, channels) view of `image` through `window`, which is (x, y, zoom)."""
    x, y, zoom = window
    down = cauchy_filters(y, zoom, image.shape[0], size)
    across = cauchy_filters(x, zoom, image.shape[1], size)
    if image.shape[2] < size:
        return jnp.einsum("iwc,jw->ijc", jnp.einsum("ih,hwc->iwc", down, image), across)
    # Glimpses of one image then make one tall product, where the two-step form makes tiny ones.
    both = down[:, None, :, None] * across[None, :, None, :]
    return (both.reshape(size**2, -1) @ image.reshape(-1, image.shape[2])).reshape(size, size, -1)
