"""Max-pooling and ReLU as selections, whose derivatives of every order are selections too.

Once the winners are known, picking them out and spreading values back to their places are two
linear maps that transpose each other. Autodiff keeps one byte for each output.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad

from metajax.errors import MetajaxError
from metajax.ops.fence import fenced
from metajax.ops.primitives import binary_primitive


def max_pool(x: jax.Array, size: int = 2, *, rank_by: jax.Array | None = None) -> jax.Array:
    """The maximum of each `size` x `size` window of `x` (..., height, width, channels).

    Windows do not overlap and a ragged edge is dropped. Of tied values the first, in reading
    order, takes the derivative. With `rank_by`, an array shaped like `x`, each window yields
    the value of `x` where `rank_by` is largest.
    """
    if x.ndim < 3 or not 1 <= size <= min(x.shape[-3:-1]):
        raise MetajaxError(
            f"Cannot pool {size}x{size} windows from an array of shape {x.shape}. "
            "Use larger images or fewer pooling layers."
        )
    ranks = _window_places(lax.stop_gradient(x if rank_by is None else rank_by), size)
    return _pick_p.bind(x, _winner(ranks), size=size, image=x.shape[-3:-1])


def window_maxima(
    x: jax.Array, window: Sequence[int], strides: Sequence[int], padding: Sequence[tuple[int, int]]
) -> jax.Array:
    """Max-pooling over any axes, with windows that may overlap."""
    x = lax.pad(x, jnp.array(-jnp.inf, x.dtype), [(*pair, 0) for pair in padding])
    spans = np.subtract(x.shape, window) + 1
    places = [lax.slice(x, at, spans + at, strides) for at in np.ndindex(*window)]
    winner = _winner(lax.stop_gradient(places))
    return functools.reduce(jnp.add, (_gate_p.bind(a, winner == i) for i, a in enumerate(places)))


def relu(x: jax.Array) -> jax.Array:
    """`jax.nn.relu`, with derivatives that XLA's CPU code runs without branching."""
    return _gate_p.bind(x, ~(lax.stop_gradient(x) <= 0))


def select(condition: jax.Array, chosen: jax.Array, otherwise: jax.Array) -> jax.Array:
    """`lax.select` on floats, without branching."""
    return _gate_p.bind(chosen, condition) + _gate_p.bind(otherwise, ~condition)


def _winner(places: Sequence[jax.Array]) -> jax.Array:
    """Which of `places` is largest, at each position. The first wins a tie, and NaN beats all."""
    best, *others = places
    winner = jnp.zeros(best.shape, jnp.int8 if len(places) <= 127 else jnp.int32)
    for place, candidate in enumerate(others, start=1):
        wins = (candidate > best) | jnp.isnan(candidate)
        winner = jnp.maximum(winner, wins.astype(winner.dtype) * place)
        best = jnp.maximum(best, candidate)
    return winner


def _window_places(x: jax.Array, size: int) -> list[jax.Array]:
    """One array for each place in a window, holding that place's value in every window."""
    *batch, height, width, channels = x.shape
    end = (*batch, height - height % size, width - width % size, channels)
    strides = (*[1] * len(batch), size, size, 1)
    return [
        lax.slice(x, (*[0] * len(batch), row, column, 0), end, strides)
        for row in range(size)
        for column in range(size)
    ]


def gate(x: jax.Array, is_open: jax.Array) -> jax.Array:
    """`x` or zero. On a CPU, `where` compiles to branches that take up to 7 times as long."""
    bits = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    return lax.bitcast_convert_type(
        lax.bitcast_convert_type(x, bits) & -is_open.astype(bits), x.dtype
    )


def _pick(x: jax.Array, winner: jax.Array, *, size: int, image: tuple[int, int]) -> jax.Array:
    kept = [gate(value, winner == place) for place, value in enumerate(_window_places(x, size))]
    return functools.reduce(jnp.add, kept)


def _spread(y: jax.Array, winner: jax.Array, *, size: int, image: tuple[int, int]) -> jax.Array:
    *batch, down, across, channels = y.shape
    shape = (*batch, down, size, across, size, channels)
    if down == across == 1:
        # Lone windows feed a matrix product, and XLA does not vectorise a broadcast into one.
        x = jnp.concatenate([gate(y, winner == place) for place in range(size * size)], -1)
    else:
        row, column = (lax.broadcasted_iota(winner.dtype, shape, len(batch) + i) for i in (1, 3))
        y, winner = (jnp.broadcast_to(a[..., None, :, None, :], shape) for a in (y, winner))
        x = gate(y, winner == size * row + column)
    x = x.reshape(*batch, down * size, across * size, channels)
    return jnp.pad(x, [*[(0, 0)] * len(batch), (0, image[0] % size), (0, image[1] % size), (0, 0)])


def _apart(f: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Give `f` a loop of its own, unless its windows are lone ones, which need no strides."""

    def lowered(*operands: jax.Array, size: int, image: tuple[int, int]) -> jax.Array:
        return (f if image == (size, size) else fenced(f))(*operands, size=size, image=image)

    return lowered


def _define_linear(primitive: Primitive, transpose: Primitive) -> None:
    """Give the rules of a map that is linear in its first operand; the second only selects."""

    def tangent(dx: jax.Array, x: jax.Array, selection: jax.Array, **options: Any) -> jax.Array:
        return primitive.bind(dx, selection, **options)

    def cotangent(dy: Any, x: Any, selection: jax.Array, **options: Any) -> list[Any]:
        return [transpose.bind(ad.instantiate_zeros(dy), selection, **options), None]

    ad.defjvp(primitive, tangent, None)
    ad.primitive_transposes[primitive] = cotangent


_gate_p = binary_primitive("metajax_gate", gate, gate)
_pick_p = binary_primitive("metajax_pick", _pick, _apart(_pick))
_spread_p = binary_primitive("metajax_spread", _spread, _apart(_spread))
_define_linear(_gate_p, _gate_p)
_define_linear(_pick_p, _spread_p)
_define_linear(_spread_p, _pick_p)
