"""Finds which of a model's weights belong to its last layers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Var, jaxprs_in_params

from metajax.episode import PyTree
from metajax.ops.fast_path import as_written


def in_last_layers(apply: Callable[[PyTree], Any], weights: PyTree, layers: int) -> list[bool]:
    """For each leaf of `weights`, whether it is in the last `layers` that `apply(weights)` runs.

    Names say nothing of order, so this follows the computation. A layer is a matrix or kernel,
    and the biases and scales that are first used after it.
    """
    with as_written():
        leaves, jaxpr = jax.tree.leaves(weights), jax.make_jaxpr(apply)(weights).jaxpr
    order = list(dict.fromkeys(_uses(jaxpr, range(len(leaves)))))
    starts = [place for place, leaf in enumerate(order) if leaves[leaf].ndim > 1]
    first = 0 if layers >= len(starts) else [*starts, len(order)][-layers - 1]
    return [leaf in order[first:] for leaf in range(len(leaves))]


def _uses(jaxpr: Any, leaves: Sequence[int | None]) -> Iterator[int]:
    """The leaves that `jaxpr`'s inputs stand for, as its steps use them."""
    leaf_of = dict(zip(jaxpr.invars, leaves, strict=True))
    for step in jaxpr.eqns:
        used = [leaf_of.get(v) if isinstance(v, Var) else None for v in step.invars]
        inner = list(jaxprs_in_params(step.params))
        if len(inner) == 1 and len(inner[0].invars) == len(used):
            yield from _uses(inner[0], used)
        else:
            yield from (leaf for leaf in used if leaf is not None)
