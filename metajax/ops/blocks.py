"""The block that Conv-4 repeats: convolution, batch norm, ReLU and max-pooling."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from metajax.ops.chunks import map_chunks
from metajax.ops.convolution import conv
from metajax.ops.geometry import pad_images
from metajax.ops.normalization import Statistics, batch_statistics, normalize
from metajax.ops.patches import patches
from metajax.ops.pooling import max_pool, relu

# With few input channels, the moments of the patches cost less than a pass over the output.
_THIN_PATCH = 36


def conv_block(
    x: jax.Array,
    kernel: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    *,
    pool: bool,
    statistics: Statistics | None = None,
    mask: jax.Array | None = None,
    epsilon: float = 1e-5,
    merge: Callable[[Statistics], Statistics] = lambda statistics: statistics,
) -> tuple[jax.Array, Statistics]:
    """Halve the size of `x` by a 3x3 convolution, batch norm and ReLU.

    With `pool`, a 2x2 max-pool follows; without, the convolution has stride 2. The padding is
    one pixel. Normalises with `statistics`, or else with those of the images where `mask`
    (batch,) is true, which pass through `merge` in case other devices hold more of the batch.
    Returns the result and the statistics used.
    """
    x = x.astype(jnp.result_type(x, kernel))
    mask = None if mask is None else mask[:, None, None, None]
    is_thin = kernel.shape[:3] == (3, 3, x.shape[-1]) and 9 * x.shape[-1] <= _THIN_PATCH
    if is_thin and x.ndim == 4 and x.dtype.itemsize >= 4 and jax.default_backend() == "cpu":
        return _thin_block(x, kernel, scale, offset, pool, statistics, mask, epsilon, merge)
    z = conv(x, kernel, 1 if pool else 2, padding=1)
    statistics = statistics or merge(batch_statistics(z, mask))
    if pool:
        # Normalising keeps or reverses the order in a window, so pool first and do a quarter of it.
        z = max_pool(z, rank_by=z * jnp.sign(scale))
    return relu(normalize(z, statistics, scale, offset, epsilon)), statistics


def _thin_block(
    x: jax.Array,
    kernel: jax.Array,
    scale: jax.Array,
    offset: jax.Array,
    pool: bool,
    statistics: Statistics | None,
    mask: jax.Array | None,
    epsilon: float,
    merge: Callable[[Statistics], Statistics],
) -> tuple[jax.Array, Statistics]:
    """Fold the normalisation into the kernel, so that the block is one matrix product.

    The output's statistics follow from the moments of the input patches, which no inner step
    changes. When pooling, each 4x4 tile of the input yields a whole window of the output.
    """
    # Moments about zero would cancel in float32 on raw pixels.
    centre = 0.0 if statistics else lax.stop_gradient(jnp.mean(x, (0, 1, 2), where=mask))
    lost = jnp.sum(kernel * jnp.reshape(centre, (-1, 1)), (0, 1, 2))
    padded = pad_images(x, ((1, 1), (1, 1))) - centre
    whole = kernel.reshape(-1, 1, kernel.shape[-1])
    if pool:
        rows = map_chunks(_tiles, padded, row_elements=8 * padded[0].size)
        shifted = [
            jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0)))
            for i in (0, 1)
            for j in (0, 1)
        ]
        weights = lax.collapse(jnp.stack(shifted, 3), 0, 3)
    else:
        rows, weights = patches(padded, (3, 3), (2, 2)), whole

    if statistics:
        mean, variance = statistics
    elif pool and (x.shape[1] % 2 or x.shape[2] % 2):
        # The ragged edge counts in the statistics, though it is in no tile.
        mean, variance = _product_statistics(patches(padded, (3, 3), (1, 1)), whole, mask)
    else:
        mean, variance = _product_statistics(rows, weights, mask)
    used = statistics or merge(Statistics(mean + lost, variance))
    mean, variance = used.mean - lost, used.variance
    gain = scale * lax.rsqrt(variance + epsilon)
    folded, bias = lax.collapse(weights * gain, 1, 3), offset - mean * gain

    def activate(rows: jax.Array) -> jax.Array:
        z = rows @ folded
        if pool:
            z = max_pool(z.reshape(len(z), 2, 2, -1)).reshape(len(z), -1)
        return relu(z + bias)

    flat = lax.collapse(rows, 0, 3)
    y = map_chunks(activate, flat, row_elements=4 * folded.shape[1]) if pool else activate(flat)
    return y.reshape(*rows.shape[:3], -1), used


def _tiles(x: jax.Array) -> jax.Array:
    """`patches(x, (4, 4), (2, 2))`, copied in long runs rather than a pixel at a time."""
    n, height, width, channels = x.shape
    down, across = height // 2, width // 2
    pairs = x[:, : 2 * down, : 2 * across].reshape(n, 2 * down, across, 2 * channels)
    fours = lax.optimization_barrier(patches(lax.optimization_barrier(pairs), (1, 2), (1, 1)))
    halves = fours.reshape(n, down, 2, across - 1, -1).swapaxes(2, 3)
    return patches(lax.optimization_barrier(lax.collapse(halves, 3, 5)), (2, 1), (1, 1))


def _product_statistics(rows: jax.Array, weights: jax.Array, mask: jax.Array | None) -> Statistics:
    """Statistics of `rows @ weights[:, place]` over all rows and places, without forming it."""
    counted = lax.collapse(rows if mask is None else rows * mask, 0, 3)
    count = len(counted) * (1 if mask is None else jnp.mean(mask, dtype=rows.dtype))
    first, second = counted.sum(0) / count, counted.T @ lax.collapse(rows, 0, 3) / count
    mean = jnp.tensordot(first, weights, 1).mean(0)
    square = (jnp.tensordot(second, weights, 1) * weights).sum(0).mean(0)
    return Statistics(mean, jnp.maximum(square - mean**2, 0))
