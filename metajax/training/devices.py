"""The cores of a CPU as JAX devices, and arrays that all of them can read."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from metajax.episode import PyTree
from metajax.errors import MetajaxError
from metajax.models.split_rows import ROWS

AXIS = "tasks"


def use_all_cores() -> int:
    """Give JAX a CPU device for each core, so that tasks run side by side; return how many.

    Call it before any other JAX operation. It has no effect on a GPU or TPU, and it keeps a
    device count that is already set, as by `JAX_NUM_CPU_DEVICES`.
    """
    chosen = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    if chosen > 0:
        return int(chosen)
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return len(jax.local_devices(backend="cpu"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        jax.config.update("jax_num_cpu_devices", cores or 1)
    except RuntimeError as error:
        raise MetajaxError(
            "JAX has already started with one CPU device. "
            "Call metajax.use_all_cores() before any array is made."
        ) from error
    return cores or 1


def mesh_of(count: int, split: int = 1) -> Mesh:
    """The first `count` local devices, in groups of `split` along the task axis."""
    return Mesh(np.array(jax.local_devices()[:count]).reshape(-1, split), (AXIS, ROWS))


def replicate(tree: PyTree, count: int) -> PyTree:
    """Make `tree` readable on the first `count` devices. CPU devices share one copy."""
    if count == 1:
        return jax.device_put(tree, jax.local_devices()[0])
    sharding = NamedSharding(mesh_of(count), PartitionSpec())
    return jax.device_put(jax.tree.map(_host_view, tree), sharding)


def on_one_device(tree: PyTree) -> PyTree:
    """The first device's copy of replicated arrays, which mixes freely with the user's own."""
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def is_traced(tree: PyTree) -> bool:
    """Whether any of `tree` belongs to a surrounding `jit` or other transformation."""
    leaves: Sequence[Any] = jax.tree.leaves(tree)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _host_view(leaf: Any) -> Any:
    # JAX copies an array from device to device, but adopts host memory without a copy.
    is_data = isinstance(leaf, jax.Array) and leaf.size > 2**20
    return np.asarray(leaf) if is_data and jax.default_backend() == "cpu" else leaf
