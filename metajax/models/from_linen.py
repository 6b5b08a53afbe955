"""Makes a Flax Linen module follow the learner's choice of dropout and batch statistics."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import linen
from flax.core import unfreeze

from metajax.episode import PyTree
from metajax.errors import MetajaxError
from metajax.models.batch_norm import counting_rows, layer_statistics, moving_average
from metajax.models.model import (
    FlaxModel,
    Normalization,
    Params,
    declarations,
    default_normalization,
    mode_arguments,
    separate,
)
from metajax.ops.normalization import Statistics


def from_linen(module: linen.Module, variables: Mapping[str, Any]) -> FlaxModel:
    """Wrap `module` with the `variables` that its `init` returned. "params" are the weights.

    `restore(params)` on the result gives the variables for trained or adapted parameters.
    """
    if "params" not in variables:
        raise MetajaxError("The variables have no 'params'. Pass all that module.init returned.")
    state = dict(unfreeze(dict(variables)))
    weights = state.pop("params")

    def restore(params: Any) -> dict[str, Any]:
        own = separate(params)[0]
        return {"params": own.weights, **own.state}

    def apply(
        params: Params,
        x: PyTree,
        *,
        train: bool,
        key: jax.Array | None,
        mask: jax.Array | None,
        normalization: Normalization | None = None,
    ) -> tuple[PyTree, PyTree]:
        normalization = normalization or default_normalization(train, mask)
        # Linen draws any stream that it lacks from "params".
        rngs = None if key is None else {"params": key}
        options = mode_arguments(module.__call__, train)
        interceptor = functools.partial(_intercept, train, normalization)
        with counting_rows(mask), linen.intercept_methods(interceptor):
            return module.apply(restore(params), x, rngs=rngs, mutable=list(state), **options)

    return FlaxModel(Params(weights, state), apply, restore, **declarations(module))


def _intercept(
    train: bool, normalization: Normalization, call: Any, args: Any, kwargs: Any, context: Any
) -> Any:
    layer = context.module
    if context.method_name != "__call__":
        return call(*args, **kwargs)
    # Each layer here is a copy bound for this call, so changing it leaves the user's untouched.
    if isinstance(layer, linen.BatchNorm):
        object.__setattr__(layer, "use_running_average", True)
        return _batch_norm(layer, call, normalization, *args, **kwargs)
    if isinstance(layer, linen.Dropout | linen.MultiHeadDotProductAttention):
        object.__setattr__(layer, "deterministic", not train)
        kwargs = {name: value for name, value in kwargs.items() if name != "deterministic"}
        if isinstance(layer, linen.Dropout) and len(args) > 1:
            args = (args[0], None, *args[2:])
    return call(*args, **kwargs)


def _batch_norm(
    layer: linen.BatchNorm,
    with_stored: Callable[[jax.Array], jax.Array],
    normalization: Normalization,
    x: jax.Array,
    use_running_average: bool | None = None,
    *,
    mask: jax.Array | None = None,
) -> jax.Array:
    if normalization == "stored":
        return with_stored(x)

    def store(statistics: Statistics) -> None:
        layer.put_variable("batch_stats", "mean", statistics.mean)
        layer.put_variable("batch_stats", "var", statistics.variance)

    stored = Statistics(*(layer.get_variable("batch_stats", name) for name in ("mean", "var")))
    batch = layer_statistics(x, layer.axis, mask)
    store(batch)
    y = with_stored(x)
    store(moving_average(stored, batch, layer.momentum if normalization == "running" else 0))
    return y
