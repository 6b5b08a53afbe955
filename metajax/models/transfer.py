"""Puts a pretrained encoder to a new use: with a head, or with some of it frozen."""

import inspect
from typing import Any, TypeVar

import jax
from flax import nnx

from metajax.episode import PyTree
from metajax.models.filters import Filter, matching, paths_of

Module = TypeVar("Module", bound=nnx.Module)


class WithHead(nnx.Module):
    """An encoder that declares its `output_size`, then a linear layer that starts at zero.

    One gradient step on such a head compares queries with class means.
    """

    def __init__(self, encoder: Any, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.encoder, self.output_size = encoder, outputs
        self.splits_rows = getattr(encoder, "splits_rows", False)
        zeros = nnx.initializers.zeros
        self.head = nnx.Linear(encoder.output_size, outputs, kernel_init=zeros, rngs=rngs)

    def __call__(self, x: PyTree, rngs: nnx.Rngs | None = None) -> jax.Array:
        is_random = "rngs" in inspect.signature(self.encoder.__call__).parameters
        return self.head(self.encoder(x, rngs=rngs) if is_random else self.encoder(x))


class Constant(nnx.Variable):
    """A weight that no learner changes."""


def freeze(module: Module, parts: Filter = "*") -> Module:
    """A copy of `module` whose `parts`, such as "words" or "layers/0", are no longer weights."""
    graph, *variables = nnx.split(module, nnx.Param, ...)
    weights, rest = variables
    arrays = nnx.to_pure_dict(weights)
    is_frozen = dict(zip(paths_of(arrays), matching(arrays, parts), strict=True))
    changed = nnx.map_state(lambda path, a: Constant(a[...]) if is_frozen[path] else a, weights)
    return nnx.merge(graph, changed, rest, copy=True)
