"""Reptile (Nichol, Achiam and Schulman, 2018)."""

from typing import Unpack

import jax
import optax
from flax import nnx
from jax import lax

from metajax.episode import PyTree
from metajax.learners.adaptation import Adaptation, Judge, Options, Task
from metajax.learners.interface import Aux, Learner
from metajax.learners.maml import descend_by
from metajax.models.from_nnx import as_model
from metajax.models.model import Model


def reptile(
    model: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 5,
    test_steps: int | None = None,
    **options: Unpack[Options],
) -> Learner:
    """Move the initial weights towards those that descending a support set ends at.

    The loss is half the squared distance between the two, so outer SGD at a rate of 1 moves all
    the way. Queries give only the metrics, and weights that are not adapted never change. The
    inner optimiser starts afresh on each task, where the paper's keeps its moments.
    """
    descend = descend_by(inner, "first-order")

    def objective(task: Task, judge: Judge) -> tuple[jax.Array, Aux]:
        end = lax.stop_gradient(descend(task, inner_steps))
        return pull_towards(task.start, end), Aux(judge(end, inner_steps), task.added.state)

    adaptation = Adaptation("reptile", as_model(model), inner_steps, test_steps, **options)
    return adaptation.learner(descend, objective=objective)


def pull_towards(start: PyTree, end: PyTree) -> jax.Array:
    """A loss whose gradient is `start` less `end`."""
    way = optax.tree.sub(start, lax.stop_gradient(end))
    return optax.tree.vdot(way, way) / 2
