"""Implicit MAML (Rajeswaran, Finn, Kakade and Levine, 2019)."""

import math
from typing import Unpack

import jax
import optax
from flax import nnx

from metajax.episode import PyTree
from metajax.errors import MetajaxError, require_at_least
from metajax.gradients.implicit import Implicit
from metajax.gradients.inner_loop import inner_loop
from metajax.learners.adaptation import Adaptation, Options, Task
from metajax.learners.interface import Learner
from metajax.models.from_nnx import as_model
from metajax.models.model import Model


def imaml(
    model: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 16,
    test_steps: int | None = None,
    *,
    strength: float = 2.0,
    solver_steps: int = 5,
    **options: Unpack[Options],
) -> Learner:
    """`maml` that minimises the support loss near the initial weights, and keeps no inner step.

    The meta-gradient is that of the minimum, so it is as exact as the inner loop has converged.

    Args:
        inner: The inner optimiser, by default SGD at 0.1.
        strength: The inner loss gains `strength / 2` times the squared distance travelled.
        solver_steps: The most steps of conjugate gradient, each a Hessian product.
    """
    require_at_least(1, solver_steps=solver_steps)
    if not 0 < strength < math.inf:
        raise MetajaxError(f"strength must be a number above 0, not {strength}.")
    optimizer, solver = optax.sgd(0.1) if inner is None else inner, Implicit(solver_steps, strength)

    def descend(task: Task, steps: int) -> PyTree:
        def loss(weights: PyTree, step: jax.Array) -> jax.Array:
            way = optax.tree.sub(weights, task.start)
            return task.loss(weights, step) + strength / 2 * optax.tree.vdot(way, way)

        return inner_loop(loss, task.start, optimizer=optimizer, steps=steps, gradient=solver)

    return Adaptation("imaml", as_model(model), inner_steps, test_steps, **options).learner(descend)
