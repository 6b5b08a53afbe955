"""Gives a gradient-based learner a head for more classes than it was trained with."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from metajax.episode import Examples, PyTree
from metajax.errors import MetajaxError
from metajax.learners.proto_maml import prototype_head
from metajax.models.filters import paths_of
from metajax.models.model import Model, Params, extend, separate

Path = tuple[Any, ...]


def with_new_head(network: Model, params: Params, support: Examples, in_head: list[bool]) -> Params:
    """`params`, with the last layer rebuilt as the nearest-prototype rule for `support`.

    `in_head` marks that layer's leaves among the model's weights.
    """
    (weights, state), added = separate(params)
    leaves = zip(paths_of(weights), jax.tree.leaves(weights), in_head, strict=True)
    head = {path: leaf for path, leaf, is_chosen in leaves if is_chosen}
    if sorted(leaf.ndim for leaf in head.values()) != [1, 2]:
        raise MetajaxError(
            "Only a last layer of one matrix and one bias can be rebuilt for more classes. "
            "Use fewer classes, or train a model with more outputs."
        )
    bias, kernel = sorted(head, key=lambda path: head[path].ndim)

    def with_head(new: dict[Path, jax.Array]) -> PyTree:
        return _changed(weights, lambda path, leaf: new.get(path, leaf))

    # A head that is the identity shows the features that lie under it.
    features, dtype = len(head[kernel]), head[kernel].dtype
    bare = with_head({kernel: jnp.eye(features, dtype=dtype), bias: jnp.zeros(features, dtype)})
    support = support.with_safe_padding()
    dense = prototype_head(
        network.measure(Params(bare, state), support.x, support.mask)[0], support
    ).dense
    new = {kernel: dense.kernel, bias: dense.bias}

    def widened(path: Path, leaf: jax.Array) -> jax.Array:
        """What a learner keeps for each of the head's numbers, such as a step size."""
        for place in (place for place in head if (path, leaf.shape) == (place, head[place].shape)):
            return jnp.broadcast_to(leaf.mean(-1, keepdims=True), new[place].shape)
        return leaf

    return extend(
        Params(with_head(new), state), Params(_changed(added.weights, widened), added.state)
    )


def _changed(tree: PyTree, change: Callable[[Path, jax.Array], jax.Array]) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, map(change, paths_of(tree), leaves))
