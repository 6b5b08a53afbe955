"""A network's first convolution, whose input has few channels and whose output is large.

The output need never be formed. Its batch statistics follow from the moments of the input's
patches, which no inner step changes, and normalising folds into the kernel.
"""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from metajax.ops.chunks import map_chunks, sum_chunks
from metajax.ops.dense import dense, outer_products
from metajax.ops.geometry import Geometry, framed, pad_images
from metajax.ops.normalization import Statistics
from metajax.ops.patches import patches
from metajax.ops.pooling import max_pool

_MOST_CHANNELS, _MOST_PATCH = 4, 100
# Neighbouring windows overlap, so a tile of this many a side takes far fewer values to list.
_TILE = 2

Map = Callable[[jax.Array], jax.Array]


def is_thin(geometry: Geometry) -> bool:
    """Whether the moments of the patches cost less than a pass over the output."""
    return geometry.kernel[2] <= _MOST_CHANNELS and math.prod(geometry.kernel[:3]) <= _MOST_PATCH


class ThinConvolution:
    """The convolution of `x` with `kernel`, to be put to use in one of three ways."""

    def __init__(self, x: jax.Array, kernel: jax.Array, geometry: Geometry) -> None:
        self._x, self._kernel, self._geometry = x, kernel, geometry
        self._windows = _Windows(x, geometry, jnp.zeros(x.shape[-1], x.dtype))

    def statistics(self, mask: jax.Array | None) -> Statistics:
        """Of the output, over the images where `mask` (batch, 1, 1, 1) is true."""
        # On raw pixels, the moments and the normalised output would both cancel in float32.
        centre = lax.stop_gradient(jnp.mean(self._x, 0, where=mask).mean(0).mean(0))
        self._windows = windows = _Windows(self._x, self._geometry, centre)
        whole = self._tile_weights(1)
        if self.can_pool(_TILE):
            parts = [(windows.tiles, self._tile_weights(_TILE))]
            parts += [(edge, whole) for edge in windows.ragged_edges()]
        else:
            parts = [(windows.patches, whole)]
        images = len(self._x) if mask is None else mask.sum(dtype=centre.dtype)
        count = images * math.prod(self._geometry.outputs)
        sums = [_sums(values, weights, mask) for values, weights in parts]
        mean, square = (sum(terms) / count for terms in zip(*sums, strict=True))
        return Statistics(mean + self._at_centre(), jnp.maximum(square - mean**2, 0))

    def output(self, gain: jax.Array, affine: Map, activate: Map) -> jax.Array:
        """`activate(affine(output))`, where `affine` scales channels by `gain` and shifts them."""
        rows = self._windows.patches
        z = dense(lax.collapse(rows, 0, 3), lax.collapse(self._kernel, 0, 3) * gain)
        return activate(z + affine(self._at_centre())).reshape(*rows.shape[:3], -1)

    def can_pool(self, size: int) -> bool:
        geometry = self._geometry
        return size == _TILE and geometry.strides == (1, 1) and min(geometry.outputs) >= _TILE

    def pooled(self, gain: jax.Array, affine: Map, activate: Map) -> jax.Array:
        """`output`, max-pooled. Each tile of the input yields one whole window."""
        weights = lax.collapse(self._tile_weights(_TILE) * gain, 1, 3)
        tiles, offset = self._windows.tiles, affine(self._at_centre())

        def pool(tiles: jax.Array) -> jax.Array:
            windows = dense(tiles, weights).reshape(len(tiles), _TILE, _TILE, -1)
            return activate(max_pool(windows, _TILE).reshape(len(tiles), -1) + offset)

        y = map_chunks(pool, lax.collapse(tiles, 0, 3), row_elements=8 * weights.shape[1])
        return y.reshape(*tiles.shape[:3], -1)

    def _at_centre(self) -> jax.Array:
        return jnp.sum(self._kernel * self._windows.centre[:, None], (0, 1, 2))

    def _tile_weights(self, tile: int) -> jax.Array:
        """The kernel at each place of a tile, as (inputs of the tile, places, features)."""
        down, across = (tile * _span(taps, tile) - taps for taps in self._kernel.shape[:2])
        shifted = [
            jnp.pad(self._kernel, ((i, down - i), (j, across - j), (0, 0), (0, 0)))
            for i, j in itertools.product(range(tile), repeat=2)
        ]
        return lax.collapse(jnp.stack(shifted, 3), 0, 3)


class _Windows:
    """What the kernel meets in the images, less `centre`, as (batch, down, across, values)."""

    def __init__(self, x: jax.Array, geometry: Geometry, centre: jax.Array) -> None:
        self._x, self._geometry, self.centre = x, geometry, centre

    @functools.cached_property
    def patches(self) -> jax.Array:
        return patches(self._padded, self._geometry.kernel[:2], self._geometry.strides)

    @functools.cached_property
    def tiles(self) -> jax.Array:
        """The same for each tile of outputs."""
        sides = [_TILE * _span(taps, _TILE) for taps in self._geometry.kernel[:2]]
        pairs = zip(self._geometry.outputs, sides, strict=True)
        sizes = [outputs - outputs % _TILE + side - _TILE for outputs, side in pairs]
        return patches(framed(self._padded, [(0, 0)] * 2, sizes), sides, (_TILE, _TILE))

    def ragged_edges(self) -> list[jax.Array]:
        """The patches of the last row and column of outputs, where no tile has them."""
        window, (height, width) = self._geometry.kernel[:2], self._geometry.outputs
        down, across = height - height % _TILE, width - width % _TILE
        edges = [self._padded[:, down:]] if down < height else []
        edges += [self._padded[:, : down + window[0] - 1, across:]] if across < width else []
        return [patches(edge, window, (1, 1)) for edge in edges]

    @functools.cached_property
    def _padded(self) -> jax.Array:
        return pad_images(self._x, self._geometry.padding) - self.centre


def _span(taps: int, tile: int) -> int:
    """How many tiles of input one tile of output reads, along an axis."""
    return math.ceil((taps + tile - 1) / tile)


def _sums(
    values: jax.Array, weights: jax.Array, mask: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The sums of `values @ weights[:, place]` and of its square, without forming it."""
    rows = lax.collapse(values if mask is None else jnp.where(mask, values, 0), 0, 3)

    def moments(rows: jax.Array) -> jax.Array:
        return jnp.concatenate([rows.sum(0)[None], outer_products(rows, rows)])

    products = jnp.tensordot(sum_chunks(moments, rows, row_elements=16 * len(weights)), weights, 1)
    return products[0].sum(0), (products[1:] * weights).sum((0, 1))
