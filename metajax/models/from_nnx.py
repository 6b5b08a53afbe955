"""Makes a Flax NNX module pure."""

import functools
import inspect
from typing import Any

import jax
from flax import nnx

from metajax.episode import PyTree
from metajax.errors import MetajaxError
from metajax.models.batch_norm import BatchNorm, counting_rows
from metajax.models.model import (
    FlaxModel,
    Model,
    Normalization,
    Params,
    declarations,
    default_normalization,
    mode_arguments,
    separate,
)


def from_nnx(module: nnx.Module) -> FlaxModel:
    """Wrap `module`, which is left untouched. Its `nnx.Param`s become the weights.

    `restore(params)` on the result gives a new module with trained or adapted parameters, in
    evaluation mode.
    """
    graph, *variables = nnx.split(nnx.clone(module), nnx.Param, nnx.RngState, ...)
    weights, streams, state = variables

    def rebuild(params: Any) -> Any:
        parts = jax.tree.map(lambda leaf: leaf, (weights, state))
        for part, values in zip(parts, separate(params)[0], strict=True):
            nnx.replace_by_pure_dict(part, values)
        rebuilt = nnx.merge(graph, *parts, streams, copy=True)
        rebuilt.eval()
        return rebuilt

    def apply(
        params: Params,
        x: PyTree,
        *,
        train: bool,
        key: jax.Array | None,
        mask: jax.Array | None,
        normalization: Normalization | None = None,
    ) -> tuple[PyTree, PyTree]:
        copy = rebuild(params)
        if train:
            copy.train()
        _configure(copy, normalization or default_normalization(train, mask), key)
        options = mode_arguments(copy.__call__, train)
        if "rngs" in inspect.signature(copy.__call__).parameters:
            options["rngs"] = nnx.Rngs(0 if key is None else key)
        with counting_rows(mask):
            outputs = copy(x, **options)
        changed = nnx.to_pure_dict(nnx.state(copy, nnx.Not(nnx.Any(nnx.Param, nnx.RngState))))
        return outputs, _same_keys(params.state, changed)

    params = Params(nnx.to_pure_dict(weights), nnx.to_pure_dict(state))
    return FlaxModel(params, apply, rebuild, **declarations(module))


def as_model(model: Model | nnx.Module) -> Model:
    """Accept either kind of model that a learner takes."""
    if isinstance(model, Model):
        return model
    if isinstance(model, nnx.Module):
        return from_nnx(model)
    raise MetajaxError(
        f"A {type(model).__name__} is not a model. Pass a Flax NNX module, "
        "metajax.from_linen(module, variables) or metajax.Model(params, apply)."
    )


def _configure(module: nnx.Module, normalization: Normalization, key: jax.Array | None) -> None:
    """Prepare a private copy of the module for one call."""
    for index, (_, node) in enumerate(nnx.iter_graph(module)):
        if isinstance(node, nnx.BatchNorm):
            node.__class__ = _with_masked_statistics(type(node))
            node.use_running_average = normalization == "stored"
            node.momentum = 0.0 if normalization == "batch" else node.momentum
        elif isinstance(node, nnx.RngKey) and key is not None:
            # Every stream needs a new key, or dropout would repeat its mask.
            node.set_value(jax.random.split(jax.random.fold_in(key, index), node.shape))


@functools.cache
def _with_masked_statistics(layer: type) -> type:
    if issubclass(layer, BatchNorm):
        return layer
    return BatchNorm if layer is nnx.BatchNorm else type(layer.__name__, (layer, BatchNorm), {})


def _same_keys(before: PyTree, after: PyTree) -> PyTree:
    """Drop what a call added to the state, such as sown intermediates."""
    if not isinstance(before, dict):
        return after
    return {name: _same_keys(value, after[name]) for name, value in before.items()}
