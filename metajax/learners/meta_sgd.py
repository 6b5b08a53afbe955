"""Meta-SGD (Li et al., 2017)."""

from typing import Unpack

import jax
import jax.numpy as jnp
from flax import nnx

from metajax.episode import PyTree
from metajax.gradients.inner_loop import Gradient, check_gradient
from metajax.gradients.optimizers import learned_rates
from metajax.learners.adaptation import Adaptation, Options, Task
from metajax.learners.interface import Learner
from metajax.learners.maml import descend_by
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params


def meta_sgd(
    model: Model | nnx.Module,
    rate: float = 0.01,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
    **options: Unpack[Options],
) -> Learner:
    """`maml` that also learns a step size for every number it adapts, starting from `rate`.

    They are `params.weights.added`, and may turn negative.
    """
    check_gradient(gradient)
    network = as_model(model)
    adaptation = Adaptation("meta_sgd", network, inner_steps, test_steps, **options)
    adapted = adaptation.adapted(network.initial.weights)

    def descend(task: Task, steps: int) -> PyTree:
        return descend_by(learned_rates(lambda step: task.added.weights), gradient)(task, steps)

    rates = jax.tree.map(lambda a: jnp.full(a.shape, rate, a.dtype), adapted)
    return adaptation.learner(descend, Params(rates))
