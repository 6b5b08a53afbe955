"""MAML (Finn, Abbeel and Levine, 2017), and ANIL (Raghu et al., 2020), which adapts its head."""

from typing import Unpack

import optax
from flax import nnx

from metajax.episode import PyTree
from metajax.gradients.inner_loop import Gradient, check_gradient, inner_loop
from metajax.learners.adaptation import Adaptation, Descend, Options, Task
from metajax.learners.interface import Learner
from metajax.models.from_nnx import as_model
from metajax.models.model import Model


def maml(
    model: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
    **options: Unpack[Options],
) -> Learner:
    """Learn initial weights from which a few gradient steps solve a new task.

    The paper's code sums the support loss over classes, where this takes the mean, so its step
    sizes times the ways give ours. It also leaves batch norm unadapted; this adapts every weight.

    Args:
        model: An NNX module or a `Model`. A classifier with more outputs than a task has ways
            uses the first ones.
        inner: The inner optimiser, by default SGD at 0.01.
        inner_steps: The steps that `loss` takes.
        test_steps: The steps that `adapt` and `score` take, by default as many.
        gradient: "exact" or "first-order".
        **options: `example_loss`, `transductive`, `adapt` and `batch_size`: see `Options`.
    """
    adaptation = Adaptation("maml", as_model(model), inner_steps, test_steps, **options)
    return adaptation.learner(descend_by(inner, gradient))


def anil(
    model: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
    **options: Unpack[Options],
) -> Learner:
    """`maml` that adapts only the last layer that the model runs, unless `adapt` names others.

    The body runs once for a task, and learns through the support set as well as the queries.
    """
    network = as_model(model)
    adaptation = Adaptation("anil", network, inner_steps, test_steps, only_head=True, **options)
    return adaptation.learner(descend_by(inner, gradient))


def descend_by(inner: optax.GradientTransformation | None, gradient: Gradient) -> Descend:
    """Plain descent of a task's loss, by default with SGD at 0.01."""
    check_gradient(gradient)
    optimizer = optax.sgd(0.01) if inner is None else inner

    def descend(task: Task, steps: int) -> PyTree:
        return inner_loop(
            task.loss, task.start, optimizer=optimizer, steps=steps, gradient=gradient
        )

    return descend
