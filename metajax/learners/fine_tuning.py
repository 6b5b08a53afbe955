"""An inner loop for metric learners: a few steps of their own loss on each support set."""

import dataclasses
from typing import Any, Literal, NamedTuple, get_args

import jax
import optax
from jax import lax

from metajax.episode import Episode, Examples, PyTree, require_kind
from metajax.errors import MetajaxError, require_at_least, unknown_name
from metajax.gradients.inner_loop import Gradient, inner_loop
from metajax.learners.interface import Aux, Learner
from metajax.learners.reptile import pull_towards
from metajax.models.model import Params

MetaGradient = Literal["exact", "first-order", "reptile"]


class FineTuned(NamedTuple):
    """The parameters after the inner loop, and what the metric learner then made of the task."""

    params: Params
    adapted: PyTree


def fine_tuned(
    learner: Learner,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: MetaGradient = "exact",
) -> Learner:
    """Fine-tune a metric learner's encoder on each task, before it compares queries as usual.

    A step descends the loss of classifying the support set by itself: for `protonet`, by its own
    prototypes.

    Args:
        learner: One that works on embeddings, such as `protonet(encoder)`.
        inner: The inner optimiser, by default SGD at 0.01.
        inner_steps: The steps that `loss` takes.
        test_steps: The steps that `adapt` and `score` take, by default as many.
        gradient: "exact" and "first-order" differentiate the query loss after the steps. With
            "reptile", training steps descend the query loss, and the weights move to their end.
    """
    frozen, optimizer = learner.frozen, optax.sgd(0.01) if inner is None else inner
    steps_at_test = inner_steps if test_steps is None else test_steps
    if frozen is None:
        raise MetajaxError("Only a learner on embeddings can be fine-tuned. Pass a protonet.")
    if gradient not in get_args(MetaGradient):
        raise unknown_name("gradient", gradient, get_args(MetaGradient))
    require_at_least(int(gradient == "reptile"), inner_steps=inner_steps)
    require_at_least(0, test_steps=steps_at_test)

    def tuned(params: Params, support: Examples, steps: int, order: Gradient) -> Params:
        support = support.with_safe_padding()

        def support_loss(weights: PyTree, step: jax.Array) -> jax.Array:
            fast = Params(weights, params.state)
            embedded = dataclasses.replace(support, x=frozen.embed(fast, support.x))
            return frozen.score(fast, Episode(embedded, embedded))["loss"]

        weights = inner_loop(
            support_loss, params.weights, optimizer=optimizer, steps=steps, gradient=order
        )
        return Params(weights, params.state)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> FineTuned:
        fast = tuned(params, support, steps_at_test, "exact")
        return FineTuned(fast, learner.adapt(fast, support, key))

    def predict(params: Params, adapted: FineTuned, x: PyTree) -> PyTree:
        return learner.predict(*adapted, x)

    def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
        require_kind("Fine-tuning", episode, Episode)
        if gradient != "reptile":
            return learner.loss(tuned(params, episode.support, inner_steps, gradient), episode, key)

        def query_loss(weights: PyTree, step: Any) -> jax.Array:
            fast = Params(weights, params.state)
            return learner.loss(fast, episode, jax.random.fold_in(key, step))[0]

        end = inner_loop(
            query_loss, lax.stop_gradient(params.weights), optimizer=optimizer, steps=inner_steps
        )
        _, aux = learner.loss(params, episode, jax.random.fold_in(key, 0))
        return pull_towards(params.weights, end), lax.stop_gradient(aux)

    return Learner(learner.init, adapt, predict, loss)
