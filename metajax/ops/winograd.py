"""Stride-1 convolution with fewer multiplications, by Winograd's minimal filtering.

Along an axis, `tile` outputs of a kernel of `taps` need only `tile + taps - 1` products, between
values of two polynomials. Over both axes, and summed over channels, a convolution becomes one
batch of matrix products, with a cheap linear map before and after it.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.ops.chunks import map_chunks, sum_chunks
from metajax.ops.fence import fence
from metajax.ops.geometry import Geometry, framed

# Where the polynomials are evaluated, beside infinity. With all of these, float32 errs by 2e-6.
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
# What it costs to transform one value, in multiply-adds of a matrix product.
_TRANSFORM_COST, _KERNEL_COST = 18, 40
# The estimate is rough and the program is longer, so a tiling must promise a clear gain.
_WORTHWHILE = 0.8


class _Axis(NamedTuple):
    """How one axis is cut into tiles."""

    outputs: int
    taps: int
    tile: int

    @property
    def tiles(self) -> int:
        return math.ceil(self.outputs / self.tile)

    @property
    def products(self) -> int:
        return self.tile + self.taps - 1

    def evaluation(self, coefficients: int) -> np.ndarray:
        """The matrix that evaluates a polynomial at the points."""
        finite = np.vander(np.array(_POINTS[: self.products - 1], float), coefficients, True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    def interpolation(self) -> np.ndarray:
        """The transpose of the matrix that recovers a polynomial from its values."""
        matrix = np.linalg.inv(self.evaluation(self.products)).T
        return np.where(np.abs(matrix) < 1e-12, 0, matrix)


class Tiling(NamedTuple):
    """One convolution, cut into tiles."""

    geometry: Geometry
    down: _Axis
    across: _Axis

    def output_of(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        flat = self._kernel_map().astype(x.dtype) @ kernel.reshape(-1, math.prod(kernel.shape[2:]))
        values = flat.reshape(-1, *kernel.shape[2:])

        def product(x: jax.Array) -> jax.Array:
            return self._to_outputs(self._from_inputs(x) @ values)

        return map_chunks(product, x, row_elements=self._elements())

    def kernel_of(self, x: jax.Array, y: jax.Array) -> jax.Array:
        def product(x: jax.Array, y: jax.Array) -> jax.Array:
            return self._from_outputs(y) @ self._from_inputs(x)

        values = sum_chunks(product, x, y, row_elements=self._elements())
        flat = self._kernel_map().T.astype(x.dtype) @ lax.collapse(values, 1, 3)
        return fence(flat.reshape(*self.geometry.kernel[:2], *values.shape[1:])).swapaxes(2, 3)

    def cost(self, batch: int) -> int:
        channels, features = self.geometry.kernel[2:]
        a_tile = channels * features + _TRANSFORM_COST * (channels + features)
        tiles = batch * self.down.tiles * self.across.tiles
        return self._products() * (tiles * a_tile + _KERNEL_COST * channels * features)

    def _products(self) -> int:
        return self.down.products * self.across.products

    def _elements(self) -> int:
        tiles = self.down.tiles * self.across.tiles
        return self._products() * tiles * max(self.geometry.kernel[2:])

    def _kernel_map(self) -> np.ndarray:
        return np.kron(*(axis.evaluation(axis.taps) for axis in (self.down, self.across)))

    def _from_inputs(self, x: jax.Array) -> jax.Array:
        """Images as (products, tiles, channels)."""
        down, across = self.down, self.across
        sizes = [axis.tiles * axis.tile + axis.taps - 1 for axis in (down, across)]
        x = framed(fence(x), self.geometry.padding, sizes)
        rows = _along_tiles(down.interpolation(), lax.collapse(x, 2, 4), down.tile, 1, 0)
        rows = rows.reshape(len(rows), -1, *x.shape[2:])
        values = _along_tiles(across.interpolation(), rows, across.tile, 2, 1)
        return values.reshape(self._products(), -1, x.shape[-1])

    def _from_outputs(self, y: jax.Array) -> jax.Array:
        """Images as (products, features, tiles), as the fast product takes no transposed left."""
        down, across, features = self.down, self.across, y.shape[-1]
        y = framed(fence(y), [(0, 0)] * 2, [axis.tiles * axis.tile for axis in (down, across)])
        y = fence(y.reshape(-1, down.tile, across.tiles, across.tile * features))
        tiles = fence(fence(y.swapaxes(1, 2)).reshape(-1, down.tile * y.shape[-1]))
        places = fence(tiles.T).reshape(down.tile, across.tile, -1)
        rows = _along_tiles(across.evaluation(across.tile), places, across.tile, 1, 1)
        values = down.evaluation(down.tile).astype(y.dtype) @ rows.reshape(down.tile, -1)
        return values.reshape(self._products(), features, -1)

    def _to_outputs(self, values: jax.Array) -> jax.Array:
        """(products, tiles, features) as images."""
        down, across, features = self.down, self.across, values.shape[-1]
        first, second = (a.evaluation(a.tile).astype(values.dtype) for a in (down, across))
        rows = first.T @ values.reshape(down.products, -1)
        rows = rows.reshape(down.tile, across.products, -1, across.tiles, 1, features)
        # One loop both combines the columns and puts the tiles back in order.
        terms = [row[:, None] * rows[:, i].swapaxes(0, 1) for i, row in enumerate(second)]
        y = functools.reduce(jnp.add, terms)
        y = y.reshape(-1, down.tiles * down.tile, across.tiles * across.tile, features)
        return y[:, : down.outputs, : across.outputs]


def best_tiling(geometry: Geometry, batch: int) -> Tiling | None:
    """The cheapest tiling, if there is one that beats multiplying directly."""
    if geometry.strides != (1, 1):
        return None
    down, across = (
        [_Axis(size, taps, tile) for tile in range(1, len(_POINTS) - taps + 3)]
        for size, taps in zip(geometry.outputs, geometry.kernel, strict=False)
    )
    direct = batch * math.prod(geometry.outputs) * math.prod(geometry.kernel)
    tilings = (Tiling(geometry, a, b) for a in down for b in across)
    cheaper = [tiling for tiling in tilings if tiling.cost(batch) < _WORTHWHILE * direct]
    return min(cheaper, key=lambda tiling: tiling.cost(batch), default=None)


def _along_tiles(
    matrix: np.ndarray, x: jax.Array, tile: int, axis: int, new_axis: int
) -> jax.Array:
    span = x.shape[axis] - matrix.shape[1] + 1
    places = [lax.slice_in_dim(x, i, i + span, tile, axis) for i in range(matrix.shape[1])]
    rows = [[float(c) * a for c, a in zip(row, places, strict=True) if c] for row in matrix]
    # XLA does not fuse through a stack, so the second axis does not repeat the first's work.
    return jnp.stack([functools.reduce(jnp.add, terms) for terms in rows], new_axis)
