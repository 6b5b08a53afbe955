"""Finds the slow operations in anyone's model, and does them by the tuned ones instead."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metajax.episode import PyTree
from metajax.ops import pooling
from metajax.ops.dense import dense
from metajax.ops.feature_maps import FeatureMaps
from metajax.ops.general_convolution import Axis, general_conv
from metajax.ops.geometry import Geometry
from metajax.ops.normalization import CHANNEL_STATISTICS
from metajax.ops.thin import ThinConvolution, is_thin
from metajax.tracing import Step, bind, origin, rewrite

# Each place in a window becomes code of its own.
_LARGEST_WINDOW = 27

_is_off = contextvars.ContextVar("is_off", default=False)


def fast_path(f: Callable[[], PyTree]) -> PyTree:
    """`f()`, with the same value and derivatives, by the operations that suit a CPU.

    On other devices, and for whatever has no rule here, `f` runs as it was written.
    """
    is_wanted = jax.default_backend() == "cpu" and not _is_off.get()
    return rewrite(f, _swap, _finished) if is_wanted else f()


@contextlib.contextmanager
def as_written() -> Iterator[None]:
    """Turn the fast path off for whatever is traced within this block."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


def _finished(value: Any) -> Any:
    return value.value if isinstance(value, FeatureMaps) else value


def _swap(step: Step, inputs: list[Any]) -> Sequence[Any] | None:
    rule = _RULES.get(step.primitive.name)
    if rule is None or not step.outvars:
        return None
    result = step.outvars[0].aval
    arrays = [v.aval for v in (*step.invars, *step.outvars)]
    is_float = result.dtype in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)
    if not is_float or any(0 in getattr(a, "shape", ()) for a in arrays):
        return None
    return rule(step, *inputs)


def _convolve(step: Step, x: Any, kernel: Any) -> list[Any] | None:
    options, dtype = step.params, step.outvars[0].aval.dtype
    names = ("window_strides", "padding", "rhs_dilation", "lhs_dilation")
    axes = [Axis(*axis) for axis in zip(*(options[name] for name in names), strict=True)]
    if not axes or options["batch_group_count"] > 1 or step.invars[0].aval.dtype != dtype:
        return None
    image_axes, kernel_axes, result_axes = options["dimension_numbers"]
    x = jnp.transpose(_finished(x), _channels_last(image_axes))
    kernel = jnp.transpose(_finished(kernel), (*kernel_axes[2:], kernel_axes[1], kernel_axes[0]))
    groups, order = options["feature_group_count"], _channels_last(result_axes)

    is_plain = groups == 1 and all(a.dilation == a.input_dilation == 1 for a in axes)
    if order == (0, 1, 2, 3) and is_plain and dtype.itemsize >= 4:
        geometry = Geometry(x.shape[1:], kernel.shape, *(options[name] for name in names[:2]))
        if is_thin(geometry):
            gain = jnp.ones(kernel.shape[-1], dtype)
            return [FeatureMaps(ThinConvolution(x, kernel, geometry), gain)]
    return [general_conv(x, kernel, axes, groups).transpose(np.argsort(order))]


def _multiply(step: Step, x: Any, weights: Any) -> list[Any] | None:
    rows, matrix, result = (v.aval for v in (*step.invars, *step.outvars))
    is_dense = step.params["dimension_numbers"] == (((rows.ndim - 1,), (0,)), ((), ()))
    is_single = rows.dtype == matrix.dtype == result.dtype and result.dtype.itemsize >= 4
    if is_dense and is_single and rows.ndim >= matrix.ndim == 2:
        return [dense(jnp.asarray(_finished(x)), jnp.asarray(_finished(weights)))]
    return None


def _channels_last(axes: Sequence[int]) -> tuple[int, ...]:
    return (axes[0], *axes[2:], axes[1])


def _as_maps(x: Any) -> FeatureMaps:
    if isinstance(x, FeatureMaps) and x.is_affine:
        return x
    x = jnp.asarray(_finished(x))
    return FeatureMaps(x, jnp.ones(x.shape[-1], x.dtype))


def _scale_or_shift(step: Step, *inputs: Any) -> list[Any] | None:
    name, result = step.primitive.name, step.outvars[0].aval
    for place in (0, 1) if name in ("add", "mul") else (0,):
        images, other = step.invars[place].aval, step.invars[1 - place].aval
        is_by_channel = math.prod(other.shape[:-1]) == 1 < math.prod(images.shape[:-1])
        if result.ndim == 4 and (images.shape, images.dtype) == (result.shape, result.dtype):
            if not is_by_channel or images.weak_type:
                continue
            constant = _finished(inputs[1 - place])
            affine = functools.partial(lambda c, x: bind(step, [x, c])[0], constant)
            return [_as_maps(inputs[place]).then(affine, scales=name in ("mul", "div"))]
    return None


def _measure(step: Step, x: Any, mask: Any = None) -> Sequence[Any] | None:
    is_by_image = mask is None or (mask.shape[1:] == (1, 1, 1) and len(mask) > 1)
    is_ours = step.params["name"] == CHANNEL_STATISTICS
    is_single = step.invars[0].aval.dtype == step.outvars[0].aval.dtype
    if is_ours and isinstance(x, FeatureMaps) and x.is_affine and is_by_image and is_single:
        return x.statistics(mask)
    return None


@functools.cache
def _origin_of_relu() -> str:
    return origin(jax.make_jaxpr(lambda x: jax.nn.relu(x))(0.0).eqns[0])


def _rectify(step: Step, *inputs: Any) -> list[Any] | None:
    # The same values with another derivative, as in a straight-through estimator, are not ReLU.
    if origin(step) != _origin_of_relu():
        return None
    (x,) = inputs
    if step.outvars[0].aval.ndim == 4:
        return [_as_maps(x).rectified()]
    return [pooling.relu(jnp.asarray(x))]


def _select(step: Step, *inputs: Any) -> list[Any] | None:
    which, result = step.invars[0].aval, step.outvars[0].aval
    if len(inputs) != 3 or which.dtype != bool or which.shape != result.shape or result.ndim < 3:
        return None
    condition, otherwise, chosen = (jnp.asarray(_finished(a)) for a in inputs)
    return [pooling.select(condition, chosen, otherwise)]


def _windows(step: Step) -> tuple[tuple[int, ...], bool] | None:
    """The shape of an undilated window, and whether such windows tile the input."""
    options = step.params
    window = tuple(options["window_dimensions"])
    if {*options["base_dilation"], *options["window_dilation"]} != {1}:
        return None
    is_padded = any(any(pair) for pair in options["padding"])
    return window, tuple(options["window_strides"]) == window and not is_padded


def _pool_maxima(step: Step, x: Any) -> list[Any] | None:
    windows = _windows(step)
    if windows is None or math.prod(windows[0]) > _LARGEST_WINDOW:
        return None
    window, are_tiles = windows
    if are_tiles and len(window) == 4 and window == (1, window[1], window[1], 1):
        return [(x if isinstance(x, FeatureMaps) else _as_maps(x)).pooled(window[1])]
    strides, padding = step.params["window_strides"], step.params["padding"]
    return [pooling.window_maxima(jnp.asarray(_finished(x)), window, strides, padding)]


def _pool_sums(step: Step, x: Any) -> list[Any] | None:
    windows = _windows(step)
    if windows is None or not windows[1]:
        return None
    pairs = list(zip(step.outvars[0].aval.shape, windows[0], strict=True))
    whole = jnp.asarray(_finished(x))[tuple(slice(count * size) for count, size in pairs)]
    return [whole.reshape(np.ravel(pairs)).sum(range(1, 2 * len(pairs), 2))]


_RULES: dict[str, Callable[..., Sequence[Any] | None]] = {
    "conv_general_dilated": _convolve,
    "dot_general": _multiply,
    **dict.fromkeys(("add", "sub", "mul", "div"), _scale_or_shift),
    "jit": _measure,
    "custom_jvp_call": _rectify,
    "select_n": _select,
    "reduce_window_max": _pool_maxima,
    "reduce_window_sum": _pool_sums,
}
