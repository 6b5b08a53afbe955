"""Augmentations, which run on the device as part of sampling.

Each is a pure `fn(key, images)` over the images (examples, height, width, channels) that an
episode draws from one class.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

Augmentation = Callable[[jax.Array, jax.Array], jax.Array]


def compose(*augmentations: Augmentation) -> Augmentation:
    """Apply the augmentations in order, each with its own key."""

    def augment(key: jax.Array, images: jax.Array) -> jax.Array:
        for index, augmentation in enumerate(augmentations):
            images = augmentation(jax.random.fold_in(key, index), images)
        return images

    return augment


def flip(key: jax.Array, images: jax.Array) -> jax.Array:
    """Mirror each image or not, at random. For photographs, where that keeps the class."""
    flips = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(flips, images[:, :, ::-1], images)


def turn(key: jax.Array, images: jax.Array) -> jax.Array:
    """Turn and mirror each square image in one of the eight ways. For views from above."""
    down, across, diagonal = jax.random.bernoulli(key, shape=(3, len(images), 1, 1, 1))
    images = jnp.where(down, images[:, ::-1], images)
    images = jnp.where(across, images[:, :, ::-1], images)
    return jnp.where(diagonal, images.swapaxes(1, 2), images)


def mirror_class(key: jax.Array, images: jax.Array) -> jax.Array:
    """Mirror the whole class or none of it. For characters, where that makes a new class."""
    return jnp.where(jax.random.bernoulli(key), images[:, :, ::-1], images)


def affine(shift: float = 0.0, rotate: float = 0.0, stretch: float = 0.0) -> Augmentation:
    """Warp each image at random, filling with zeros.

    Args:
        shift: The largest move along each axis, in pixels.
        rotate: The largest turn, in degrees.
        stretch: The largest change of scale along each axis, and of shear, as a fraction.
    """

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (7,), jnp.float32, -1, 1)

    def warp(draws: jax.Array, image: jax.Array) -> jax.Array:
        angle = jnp.radians(rotate) * draws[0]
        turn = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
        matrix = turn @ (jnp.eye(2, dtype=draws.dtype) + stretch * draws[1:5].reshape(2, 2))
        centre = (jnp.array(image.shape[:2], draws.dtype)[:, None, None] - 1) / 2
        grid = jnp.indices(image.shape[:2], draws.dtype) - centre
        source = jnp.tensordot(matrix, grid, 1) + centre + shift * draws[5:, None, None]

        def resample(channel: jax.Array) -> jax.Array:
            return jax.scipy.ndimage.map_coordinates(channel, list(source), order=1)

        return jax.vmap(resample, 2, 2)(image)

    def augment(key: jax.Array, images: jax.Array) -> jax.Array:
        return jax.vmap(warp)(jax.vmap(draw)(jax.random.split(key, len(images))), images)

    return augment
