"""Fills a Flax module with the tensors of a PyTorch checkpoint."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from metajax.errors import MetajaxError, optional_module
from metajax.pretrained.files import ModelFiles

Module = TypeVar("Module", bound=nnx.Module)
# Regular expressions that turn a tensor's name into its layer's path here, applied in order.
Renames = Sequence[tuple[str, str]]

_LEAVES = {
    "kernel": ("weight",),
    "embedding": ("weight",),
    "scale": ("weight", "gamma"),
    "bias": ("bias", "beta"),
    "mean": ("running_mean",),
    "var": ("running_var",),
}


class _OneKey(nnx.Rngs):
    """Deriving a key for each layer would take longer than reading its weights."""

    def params(self) -> jax.Array:
        return self.default.key[...]


def shaped(build: Callable[..., Module]) -> Module:
    """The module that `build(rngs=...)` makes, with shapes in place of its arrays."""
    return nnx.eval_shape(lambda: build(rngs=_OneKey(0)))


def filled(build: Callable[..., Module], files: ModelFiles, renames: Renames) -> Module:
    """The module that `build` makes, with every variable read from the model's safetensors."""
    path, safetensors = files.require("model.safetensors"), optional_module("safetensors")
    graph, state = nnx.split(shaped(build))
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            names = {_renamed(name, renames): name for name in stored.keys()}  # noqa: SIM118
            for place, variable in nnx.to_flat_state(state):
                *layer, leaf = map(str, place)
                wanted = [".".join([*layer, name]) for name in _LEAVES.get(leaf, (leaf,))]
                found = next((names[name] for name in wanted if name in names), None)
                tensor = None if found is None else _laid_out(stored.get_tensor(found), leaf)
                if tensor is None or tensor.size != np.prod(variable.shape):
                    raise MetajaxError(
                        f"{path} has no tensor that fits {wanted[0]}, so it is not the model that "
                        "its config.json describes. Get a complete copy."
                    )
                variable.set_value(jnp.asarray(tensor.reshape(variable.shape), jnp.float32))
    except safetensors.SafetensorError as error:
        raise MetajaxError(f"{path} is damaged ({error}). Get a new copy.") from error
    module = nnx.merge(graph, state)
    module.eval()
    return module


def _renamed(name: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


def _laid_out(tensor: np.ndarray, leaf: str) -> np.ndarray:
    """PyTorch puts a kernel's outputs first and its inputs second, and Flax puts both last."""
    return np.moveaxis(tensor, (0, 1), (-1, -2)) if leaf == "kernel" else tensor
