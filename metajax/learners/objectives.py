"""Losses for each example, and the metrics of a set of them."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from metajax.episode import Examples, Pairs, PyTree
from metajax.errors import MetajaxError
from metajax.ops.pairs import pair_loss

ExampleLoss = Callable[[PyTree, PyTree], jax.Array]
Metrics = dict[str, jax.Array]


def is_classification(outputs: PyTree, y: PyTree) -> bool:
    """Whether `y` holds integer labels, and `outputs` a score for each of several classes."""
    shape: tuple[int, ...] = getattr(outputs, "shape", ())
    has_labels = hasattr(y, "dtype") and jnp.issubdtype(y.dtype, jnp.integer)
    return has_labels and shape[:-1] == y.shape and shape[-1:] > (1,)


def default_loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
    """Cross-entropy for integer labels, and otherwise the mean squared error."""
    if is_classification(outputs, y):
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y)
    if len(outputs) != len(y) or outputs.size != y.size:
        raise MetajaxError(
            f"Outputs of shape {outputs.shape} do not fit {y.dtype} targets of shape {y.shape}. "
            "Pass integer labels of shape (examples,), targets shaped like the outputs, "
            "or your own example_loss."
        )
    return jnp.square(outputs - y.reshape(outputs.shape))


def masked_mean(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    """The mean of `values` (examples, ...) over real examples, or zero if there are none."""
    if mask is None:
        return jnp.mean(values)
    if values.shape[:1] != mask.shape:
        raise MetajaxError(
            f"example_loss returned shape {values.shape} for {len(mask)} examples. "
            "Return a loss for each example, so that padding can be left out."
        )
    rows = values.reshape(len(mask), math.prod(values.shape[1:])).mean(1)
    return jnp.where(mask, rows, 0).sum() / jnp.maximum(mask.sum(), 1)


def measure(outputs: PyTree, examples: Examples, example_loss: ExampleLoss) -> Metrics:
    """The mean "loss", with "accuracy" for labels, or "mse" for the default regression."""
    metrics = {"loss": masked_mean(example_loss(outputs, examples.y), examples.mask)}
    if is_classification(outputs, examples.y):
        # argmax would count outputs that are not numbers as a vote for class 0.
        is_right = (outputs.argmax(-1) == examples.y) & ~jnp.isnan(outputs).any(-1)
        metrics["accuracy"] = masked_mean(is_right.astype(jnp.float32), examples.mask)
    elif example_loss is default_loss:
        metrics["mse"] = metrics["loss"]
    return metrics


def verification(log_odds: jax.Array, pairs: Pairs, unlike_weight: float) -> Metrics:
    """The "loss" and "accuracy" of each pair's `log_odds` of being the same."""
    same = jnp.asarray(pairs.same, bool)
    is_right = ((log_odds > 0) == same) & ~jnp.isnan(log_odds)
    return {"loss": pair_loss(log_odds, same, ~same, unlike_weight), "accuracy": is_right.mean()}
