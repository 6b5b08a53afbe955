"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017)."""

import dataclasses

import jax
import optax
from flax import nnx

from metajax.episode import Episode, Examples, PyTree, require_kind
from metajax.errors import MetajaxError, require_at_least
from metajax.gradients.inner_loop import Gradient, check_gradient, inner_loop
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import ExampleLoss, Metrics, default_loss, masked_mean, measure
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FastWeights:
    """A model adapted to one task: its weights, and the support set's batch statistics."""

    weights: PyTree
    state: PyTree
    ways: int | None = dataclasses.field(metadata={"static": True})


def maml(
    model: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
    *,
    example_loss: ExampleLoss = default_loss,
    transductive: bool = False,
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
        example_loss: `fn(outputs, y)`, a loss for each example. By default it is cross-entropy
            for integer labels, and otherwise squared error.
        transductive: Normalise queries with their own batch statistics, as the paper does,
            rather than with the support set's. Each answer then depends on the other queries.
    """
    network = as_model(model)
    optimizer = optax.sgd(0.01) if inner is None else inner
    steps_at_test = inner_steps if test_steps is None else test_steps
    check_gradient(gradient)
    require_at_least(0, inner_steps=inner_steps, test_steps=steps_at_test)

    def descend(
        params: Params, support: Examples, steps: int, key: jax.Array | None
    ) -> FastWeights:
        support = support.with_safe_padding()

        def support_loss(weights: PyTree, step: jax.Array) -> jax.Array:
            outputs, _ = network.run(
                Params(weights, params.state),
                support.x,
                normalization="batch",
                key=None if key is None else jax.random.fold_in(key, step),
                mask=support.mask,
            )
            losses = example_loss(_for_ways(outputs, support.ways, example_loss), support.y)
            return masked_mean(losses, support.mask)

        weights = inner_loop(
            support_loss, params.weights, optimizer=optimizer, steps=steps, gradient=gradient
        )
        state = params.state
        if not transductive:
            state = network.measure(Params(weights, state), support.x, support.mask)
        return FastWeights(weights, state, support.ways)

    def answer(
        adapted: FastWeights, x: PyTree, mask: jax.Array | None, key: jax.Array | None
    ) -> PyTree:
        if transductive:
            fast = Params(adapted.weights, adapted.state)
            outputs, _ = network.run(fast, x, normalization="batch", key=key, mask=mask)
        else:
            outputs = network.run_measured(adapted.weights, adapted.state, x, key)
        return _for_ways(outputs, adapted.ways, example_loss)

    def measure_queries(adapted: FastWeights, query: Examples, key: jax.Array | None) -> Metrics:
        query = query.with_safe_padding()
        return measure(answer(adapted, query.x, query.mask, key), query, example_loss)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> FastWeights:
        return descend(params, support, steps_at_test, None)

    def predict(params: Params, adapted: FastWeights, x: PyTree) -> PyTree:
        return answer(adapted, x, None, None)

    def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
        require_kind("maml", episode, Episode)
        support_key, query_key = jax.random.split(key)
        adapted = descend(params, episode.support, inner_steps, support_key)
        metrics = measure_queries(adapted, episode.query, query_key)
        return metrics["loss"], Aux(metrics, params.state)

    def score(params: Params, episode: Episode, key: jax.Array | None = None) -> Metrics:
        require_kind("maml", episode, Episode)
        return measure_queries(adapt(params, episode.support), episode.query, None)

    return Learner(
        lambda key: network.initial, adapt, predict, loss, score, transductive=transductive
    )


def _for_ways(outputs: PyTree, ways: int | None, example_loss: ExampleLoss) -> PyTree:
    """Keep the outputs that a task of `ways` classes uses."""
    if ways is None or getattr(outputs, "ndim", 0) < 2:
        return outputs
    # The user's own loss may read a lone output as a binary logit or a rank.
    if outputs.shape[-1] == 1 and example_loss is not default_loss:
        return outputs
    if outputs.shape[-1] < ways:
        raise MetajaxError(
            f"This task has {ways} ways, but the model has {outputs.shape[-1]} outputs. "
            f"Use at most {outputs.shape[-1]} ways, or train a model with {ways} outputs."
        )
    return outputs[..., :ways]
