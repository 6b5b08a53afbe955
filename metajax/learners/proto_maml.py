"""Proto-MAML (Triantafillou et al., 2020): MAML whose head starts from the prototypes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from metajax import ops
from metajax.episode import Episode, Examples, PyTree, pooled, require_kind
from metajax.errors import require_at_least
from metajax.gradients.inner_loop import Gradient, check_gradient, inner_loop
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import default_loss, masked_mean, measure
from metajax.models.dense import Dense
from metajax.models.from_nnx import as_model
from metajax.models.model import Model, Params

Embed = Callable[[PyTree, PyTree, jax.Array | int], jax.Array]


class LinearHead(NamedTuple):
    """A linear classifier of embeddings, and which of its classes have had an example."""

    dense: Dense
    is_present: jax.Array

    def __call__(self, embeddings: jax.Array) -> jax.Array:
        logits = self.dense(embeddings.reshape(len(embeddings), -1))
        return jnp.where(self.is_present, logits, -jnp.inf)


class Tuned(NamedTuple):
    """An encoder adapted to one task, and its head."""

    weights: PyTree
    state: PyTree
    head: LinearHead


def proto_maml(
    encoder: Model | nnx.Module,
    inner: optax.GradientTransformation | None = None,
    inner_steps: int = 1,
    test_steps: int | None = None,
    gradient: Gradient = "exact",
) -> Learner:
    """Build a linear head from the prototypes, then adapt it and the encoder as MAML does.

    It normalises as `protonet` does, and holds those statistics through the inner loop. At zero
    steps it therefore has the same probabilities, loss and gradient. It takes any number of ways.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        inner: The inner optimiser, by default SGD at 0.01.
        inner_steps: The steps that `loss` takes.
        test_steps: The steps that `adapt` and `score` take, by default as many.
        gradient: "exact" or "first-order". Both differentiate through the prototypes.
    """
    network = as_model(encoder)
    optimizer = optax.sgd(0.01) if inner is None else inner
    steps_at_test = inner_steps if test_steps is None else test_steps
    check_gradient(gradient)
    require_at_least(0, inner_steps=inner_steps, test_steps=steps_at_test)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Tuned:
        def embed(weights: PyTree, x: PyTree, step: jax.Array | int) -> jax.Array:
            return network.run(Params(weights, params.state), x, normalization="stored")[0]

        weights, head = tune_from_prototypes(
            embed, params.weights, support, optimizer, steps_at_test
        )
        return Tuned(weights, params.state, head)

    def predict(params: Params, adapted: Tuned, x: PyTree) -> jax.Array:
        fast = Params(adapted.weights, adapted.state)
        return adapted.head(network.run(fast, x, normalization="stored")[0])

    def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
        require_kind("proto_maml", episode, Episode)
        support, query = (examples.with_safe_padding() for examples in episode)
        both = pooled(Episode(support, query))
        _, measured = network.measure(params, both.x, both.mask)
        _, state = network.run(params, both.x, normalization="running", key=key, mask=both.mask)

        def embed(weights: PyTree, x: PyTree, step: jax.Array | int) -> jax.Array:
            return network.run_measured(weights, measured, x, jax.random.fold_in(key, step))

        weights, head = tune_from_prototypes(
            embed, params.weights, support, optimizer, inner_steps, gradient
        )
        metrics = measure(head(embed(weights, query.x, inner_steps)), query, default_loss)
        return metrics["loss"], Aux(metrics, jax.lax.stop_gradient(state))

    return Learner(lambda key: network.initial, adapt, predict, loss)


def prototype_head(embeddings: jax.Array, support: Examples) -> LinearHead:
    """The nearest-prototype rule, for the `embeddings` of `support`."""
    flat, ways = embeddings.reshape(len(embeddings), -1), support.require_ways("A prototype head")
    centres, counts = ops.prototypes(flat, support.y, ways, support.mask)
    # This is -|x - c|² without the |x|² that all classes share.
    return LinearHead(Dense(2 * centres.T, -jnp.sum(centres**2, 1)), counts > 0)


def tune_from_prototypes(
    embed: Embed,
    weights: PyTree,
    support: Examples,
    optimizer: optax.GradientTransformation,
    steps: int,
    gradient: Gradient = "exact",
) -> tuple[PyTree, LinearHead]:
    """Start a head as the nearest-prototype rule, then descend it and `weights` on `support`.

    `embed(weights, x, step)` gives the embeddings.
    """
    support = support.with_safe_padding()
    dense, is_present = prototype_head(embed(weights, support.x, 0), support)

    def support_loss(fast: tuple[PyTree, Dense], step: jax.Array) -> jax.Array:
        logits = LinearHead(fast[1], is_present)(embed(fast[0], support.x, step))
        return masked_mean(default_loss(logits, support.y), support.mask)

    weights, dense = inner_loop(
        support_loss, (weights, dense), optimizer=optimizer, steps=steps, gradient=gradient
    )
    return weights, LinearHead(dense, is_present)
