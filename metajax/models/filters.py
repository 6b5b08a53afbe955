"""Chooses some of a model's weights by name."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax

from metajax.episode import PyTree
from metajax.errors import MetajaxError

Filter = str | Sequence[str] | Callable[[tuple[Any, ...], jax.Array], bool]

_NAMES_SHOWN = 12


def matching(weights: PyTree, choice: Filter) -> list[bool]:
    """For each leaf of `weights`, whether `choice` takes it.

    A string takes the weights that have it as a run of their path, such as "head", "blocks/3"
    or "*/bias". A function takes the path as a tuple and the array, as NNX's filters do.
    """
    paths = paths_of(weights)
    names = ["/".join(map(str, path)) for path in paths]
    filters = [choice] if isinstance(choice, str) or callable(choice) else list(choice)
    found = []
    for each in filters or [""]:
        if callable(each):
            pairs = zip(paths, jax.tree.leaves(weights), strict=True)
            found.append([bool(each(path, leaf)) for path, leaf in pairs])
        else:
            found.append([fnmatchcase(f"/{name}/", f"*/{each}/*") for name in names])
        if not any(found[-1]):
            shown = names if len(names) <= _NAMES_SHOWN else ["...", *names[-_NAMES_SHOWN:]]
            raise MetajaxError(
                f"The filter {each!r} matches no weight. Name a part of: {', '.join(shown)}."
            )
    return [any(votes) for votes in zip(*found, strict=True)]


def in_norm_layers(weights: PyTree) -> list[bool]:
    """For each leaf, whether its layer has a "scale" and at most a "bias", as Flax's norms do."""
    paths = paths_of(weights)

    def names_beside(path: tuple[Any, ...]) -> set[Any]:
        return {other[-1] for other in paths if other and other[:-1] == path[:-1]}

    return [names_beside(path) in ({"scale"}, {"scale", "bias"}) for path in paths]


def paths_of(weights: PyTree) -> list[tuple[Any, ...]]:
    def plain(key: Any) -> Any:
        return next(getattr(key, name) for name in ("key", "name", "idx") if hasattr(key, name))

    return [tuple(map(plain, path)) for path, _ in jax.tree.leaves_with_path(weights)]


def only(weights: PyTree, is_chosen: Sequence[bool]) -> PyTree:
    """`weights`, with None for the leaves that are not chosen."""
    leaves, structure = jax.tree.flatten(weights)
    return jax.tree.unflatten(
        structure, [a if keep else None for a, keep in zip(leaves, is_chosen, strict=True)]
    )


def replaced(weights: PyTree, some: PyTree) -> PyTree:
    """`weights`, with the leaves that `some`, from `only`, has."""
    return jax.tree.map(lambda old, new: old if new is None else new, weights, some)
