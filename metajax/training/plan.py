"""How a batch of tasks is spread over devices, vector lanes and time."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params
from jax.sharding import PartitionSpec

from metajax.episode import PyTree
from metajax.errors import MetajaxError, require_at_least, unknown_name
from metajax.tracing import all_steps
from metajax.training.devices import AXIS, mesh_of

# Tasks share a `vmap` on a CPU while their largest arrays together stay in a core's cache.
_VECTOR_ELEMENTS = 2**16
# Devices that share an episode meet at every batch norm, which a smaller part would not repay.
_ELEMENTS_A_PART = 2**17
# A loop that multiplies a matrix by one vector at a time waits on memory. Lanes share each load.
_RECURRENT_MATRIX_ELEMENTS, _RECURRENT_WIDTH = 2**12, 16


class Plan(NamedTuple):
    """Each of `devices` works through its share of the tasks, `width` at a time under `vmap`.

    With `split`, they work in groups of that many, which divide each episode's rows among them.
    """

    devices: int
    width: int
    split: int = 1

    @property
    def groups(self) -> int:
        return self.devices // self.split


PlanChoice = Plan | Literal["auto", "vmap", "sequential"]


def choose_plan(
    choice: PlanChoice,
    tasks: int,
    task: Callable[..., Any],
    *inputs: PyTree,
    splits_rows: bool = False,
) -> Plan:
    """Resolve `choice` for `tasks` calls of the jitted function `task(*inputs)`."""
    require_at_least(1, tasks=tasks)
    available = jax.local_device_count()
    split = 1
    is_cpu = jax.default_backend() == "cpu"
    if isinstance(choice, Plan):
        require_at_least(1, **choice._asdict())
        if choice.devices % choice.split:
            raise MetajaxError(f"A split of {choice.split} must divide {choice.devices} devices.")
        if choice.devices > available:
            raise MetajaxError(
                f"The plan asks for {choice.devices} devices, but JAX has {available}. "
                "Ask for fewer, or call metajax.use_all_cores() first."
            )
        groups, width, split = choice.groups, choice.width, choice.split if splits_rows else 1
    elif choice == "vmap" or (choice == "auto" and not is_cpu):
        groups, width = 1, tasks
    elif choice == "sequential":
        groups, width = available, 1
    elif choice == "auto":
        jaxpr = jax.make_jaxpr(task)(*inputs).jaxpr
        results = (result.aval for step in all_steps(jaxpr) for result in step.outvars)
        largest = max([1, *(getattr(result, "size", 1) for result in results)])
        if splits_rows:
            split = max(1, min(available // tasks, largest // _ELEMENTS_A_PART))
        groups, width = available // split, max(1, _VECTOR_ELEMENTS // largest)
        if _is_recurrent(jaxpr):
            width = min(max(width, _RECURRENT_WIDTH), math.ceil(tasks / groups))
    else:
        raise unknown_name("plan", choice, ("auto", "vmap", "sequential"))
    # Keep the number of rounds, and shed the devices and lanes that would only run padding.
    rounds = math.ceil(tasks / (groups * width))
    groups = math.ceil(tasks / (rounds * width))
    return Plan(groups * split, math.ceil(tasks / (rounds * groups)), split)


def task_indices(plan: Plan, tasks: int) -> jax.Array:
    """This device's tasks, as (rounds, width). Indices from `tasks` up are padding."""
    rounds = math.ceil(tasks / (plan.groups * plan.width))
    share = jnp.arange(rounds * plan.width).reshape(rounds, plan.width)
    return share if plan.groups == 1 else share + share.size * lax.axis_index(AXIS)


def across_lanes(task: Callable[[jax.Array], PyTree], indices: jax.Array, tasks: int) -> PyTree:
    """`task(index)` for one round's `indices`, stacked. Padding repeats the last task."""
    indices = jnp.minimum(indices, tasks - 1)
    if len(indices) == 1:
        return jax.tree.map(lambda a: jnp.asarray(a)[None], task(indices[0]))
    return jax.vmap(task)(indices)


def on_devices(f: Callable[..., PyTree], plan: Plan, *, stack: bool = False) -> Callable[..., Any]:
    """Run `f` on each of the plan's devices, with the same arguments.

    Its results must agree, unless `stack` joins them along their first axis.
    """
    if plan.devices == 1:
        return f
    return jax.shard_map(
        f,
        mesh=mesh_of(plan.devices, plan.split),
        in_specs=PartitionSpec(),
        out_specs=PartitionSpec(AXIS) if stack else PartitionSpec(),
        check_vma=False,
    )


def compile_for(f: Callable[..., PyTree], plan: Plan) -> Any:
    """`jax.jit(f)`, for an outermost call whose caller waits for each result."""
    options: dict[str, Any] = {}
    if plan.devices > 1 and jax.default_backend() == "cpu":
        # XLA otherwise aborts the process when a device is a minute late, as after Ctrl-Z.
        options["xla_cpu_collective_call_terminate_timeout_seconds"] = 30 * 24 * 3600
        if plan.devices == jax.local_device_count():
            # Every core is busy, so spreading one task over threads only adds waits.
            options["xla_cpu_enable_concurrency_optimized_scheduler"] = False
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(f, compiler_options=options)


def _is_recurrent(jaxpr: Any, is_in_loop: bool = False) -> bool:
    """Whether some loop multiplies a large matrix by a vector."""
    for step in jaxpr.eqns:
        if is_in_loop and step.primitive.name == "dot_general":
            vector, matrix = sorted((v.aval for v in step.invars), key=lambda a: a.ndim)
            if vector.ndim == 1 and matrix.size >= _RECURRENT_MATRIX_ELEMENTS:
                return True
        is_loop = is_in_loop or step.primitive.name == "scan"
        if any(_is_recurrent(inner, is_loop) for inner in jaxprs_in_params(step.params)):
            return True
    return False
