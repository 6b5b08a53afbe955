"""The baselines that meta-learning has to beat: ordinary pretraining, then a new head."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from metajax import ops
from metajax.episode import Examples, PyTree, require_kind
from metajax.errors import MetajaxError, require_at_least
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import default_loss, measure
from metajax.learners.proto_maml import LinearHead, Tuned, tune_from_prototypes
from metajax.models.dense import Dense
from metajax.models.from_nnx import as_model
from metajax.models.layers import in_last_layers
from metajax.models.model import Model, Params, separate

# Pretraining leaves embeddings of any length. At this one, cosines get a scale of 18.
_LENGTH = 3.0


def baseline(
    encoder: Model | nnx.Module,
    classes: int,
    layers: int | Literal["all"] = 0,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 20,
    *,
    features: int | None = None,
) -> Learner:
    """Pretrain a classifier of all the training classes. For a task, replace its head.

    `loss` takes plain batches of `Examples`, labelled from 0 to `classes`. `adapt` starts the new
    head as the nearest-centroid rule on embeddings of one length. Batch norm keeps its stored
    statistics. Only `adapt` depends on the arguments after `classes`.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        classes: The number of training classes.
        layers: How many of the last layers to fine-tune, the new head included, or "all".
        optimizer: The optimiser for fine-tuning, by default SGD at 0.01.
        steps: The steps of fine-tuning.
        features: The size of an embedding, which an encoder of your own needs.
    """
    network, size = as_model(encoder), count_features(encoder, features, "baseline")
    tuner = optax.sgd(0.01) if optimizer is None else optimizer
    require_at_least(2, classes=classes)
    require_at_least(0, steps=steps, layers=0 if layers == "all" else layers)

    def scaled(outputs: jax.Array) -> jax.Array:
        return _LENGTH * ops.unit_length(outputs.reshape(len(outputs), -1))

    def pretrain(params: Params, batch: Examples, key: jax.Array) -> tuple[jax.Array, Aux]:
        require_kind("Pretraining", batch, Examples)
        if batch.ways not in (None, classes):
            raise MetajaxError(
                f"The batch is from {batch.ways} classes, not {classes}. Pass classes={batch.ways}."
            )
        metrics = measure(params.weights(batch.x), batch, default_loss)
        return metrics["loss"], Aux(metrics, None)

    def fit_head(params: Params, support: Examples, key: jax.Array | None = None) -> LinearHead:
        taken = steps if layers else 0
        return tune_from_prototypes(lambda _, x, step: scaled(x), None, support, tuner, taken)[1]

    head = Learner(
        lambda key: Params(Dense.draw(key, size, classes)),
        fit_head,
        lambda params, adapted, x: adapted(scaled(x)),
        pretrain,
    )
    frozen = on_embeddings(network, head, size)
    if layers in (0, 1):
        return frozen

    def embed(weights: PyTree, state: PyTree, x: PyTree) -> jax.Array:
        return scaled(network.run(Params(weights, state), x, normalization="stored")[0])

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Tuned:
        weights, state = separate(params)[0]
        leaves, structure = jax.tree.flatten(weights)
        count = len(leaves) if layers == "all" else layers - 1
        is_tuned = in_last_layers(lambda w: embed(w, state, support.x), weights, count)

        def merged(tuned: dict[int, jax.Array]) -> PyTree:
            return jax.tree.unflatten(structure, [tuned.get(i, a) for i, a in enumerate(leaves)])

        start = {i: jnp.asarray(a) for i, a in enumerate(leaves) if is_tuned[i]}
        tuned, new_head = tune_from_prototypes(
            lambda tuned, x, step: embed(merged(tuned), state, x), start, support, tuner, steps
        )
        return Tuned(merged(tuned), state, new_head)

    def predict(params: Params, adapted: Tuned, x: PyTree) -> jax.Array:
        return adapted.head(embed(adapted.weights, adapted.state, x))

    return Learner(frozen.init, adapt, predict, frozen.loss, splits_rows=frozen.splits_rows)
