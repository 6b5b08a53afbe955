"""Attentive Recurrent Comparators (Shyam, Gupta and Dukkipati, 2017)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Episode, Examples, Pairs, real_rows, require_kind
from metajax.errors import MetajaxError, require_at_least
from metajax.learners.context import sweep
from metajax.learners.embedding import on_embeddings
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics, default_loss, measure, verification
from metajax.learners.similarity import keep_embeddings
from metajax.models.dense import Dense
from metajax.models.model import Model, Params
from metajax.ops.pairs import require_weight

# |zoom| has no slope at zero, and there the glimpses are too blurred to tell images apart.
_FIRST_ZOOM = 0.5


class Context(NamedTuple):
    """The full-context head: an LSTM each way over one query's comparisons, and their score."""

    forward: Dense
    backward: Dense
    score: jax.Array


class Comparator(NamedTuple):
    """The LSTM's gates, the map from its output to the next window, and its verdict."""

    gates: Dense
    window: Dense
    verdict: Dense
    context: Context | None


def arc(
    encoder: Model | nnx.Module,
    glimpses: int = 8,
    glimpse_size: int = 4,
    units: int = 512,
    context_units: int = 0,
    unlike_weight: float = 1.0,
    *,
    shape: Sequence[int] | None = None,
) -> Learner:
    """Compare two images by glancing from one to the other, each glance chosen by those before.

    It trains on `Pairs`, or on each query of an `Episode` against each support example.
    `predict` gives each class's best score, for any number of ways. `trace` takes `Pairs`, and
    gives each one's "windows" (pairs, 2 * glimpses, 3) and its "probabilities" after each.

    Args:
        encoder: Gives the maps to look at, such as `models.ConvMaps`, which with no blocks
            gives the pixels.
        glimpses: The glimpses of each image.
        glimpse_size: The side of a glimpse.
        units: The size of the LSTM.
        context_units: If not zero, the size of the full-context head, whose LSTMs weigh a
            query's comparisons against each other. It learns only from an `Episode`.
        unlike_weight: How much the unlike pairs together weigh in the loss, against the like.
        shape: The (height, width, channels) of the maps, for an encoder of your own.
    """
    require_at_least(1, glimpses=glimpses, glimpse_size=glimpse_size, units=units)
    require_at_least(0, context_units=context_units)
    require_weight(unlike_weight)
    maps = tuple(shape or getattr(encoder, "output_shape", ()))
    if len(maps) != 3:
        raise MetajaxError(
            "arc looks at maps of (height, width, channels). Use models.ConvMaps, which a config "
            "calls model.name=maps, or pass your own encoder's as shape=..."
        )
    seen = glimpse_size**2 * maps[2]

    def init(key: jax.Array) -> Params:
        keys, context = jax.random.split(key, 6), None
        if context_units:
            ahead, back = (
                Dense.draw(k, units + context_units, 4 * context_units) for k in keys[:2]
            )
            context = Context(ahead, back, Dense.draw(keys[2], 2 * context_units, 1).kernel[:, 0])
        window = Dense(0.1 * Dense.draw(keys[3], units, 3).kernel, jnp.zeros(3, jnp.float32))
        gates, verdict = Dense.draw(keys[4], seen + units, 4 * units), Dense.draw(keys[5], units, 1)
        return Params(Comparator(gates, window, verdict, context))

    def compare(net: Comparator, first: jax.Array, second: jax.Array) -> tuple[jax.Array, ...]:
        """The LSTM's last output, and the window and the verdict of each step."""
        entry, feedback = jnp.split(net.gates.kernel, [seen])
        output = cell = jnp.zeros(units, entry.dtype)
        windows, verdicts = [], []
        # Unrolled, so that the pairs which share a first image share its first glimpse too.
        for image in (first, second) * glimpses:
            windows.append(jnp.tanh(net.window(output) + jnp.array([0, 0, _FIRST_ZOOM])))
            view = ops.glimpse(image.reshape(maps), windows[-1], glimpse_size).ravel()
            output, cell = ops.lstm_step(view @ entry + output @ feedback + net.gates.bias, cell)
            verdicts.append(net.verdict(output)[0])
        return output, jnp.stack(windows), jnp.stack(verdicts)

    def compare_all(net: Comparator, support: Examples, x: jax.Array) -> tuple[jax.Array, ...]:
        """Each query's log-odds against each support example, and then its score for each class."""
        against = jax.vmap(jax.vmap(compare, (None, None, 0)), (None, 0, None))
        outputs = ops.fast_path(lambda: against(net, x, support.x)[0])
        scores = log_odds = net.verdict(outputs)[..., 0]
        if net.context:
            weighed = jax.vmap(_in_context, (None, 0, 0, None))
            scores = log_odds + weighed(net.context, outputs, log_odds, real_rows(support))
        ways = support.require_ways("arc")
        return log_odds, ops.class_maxima(scores, support.y, ways, support.mask)

    def predict(params: Params, adapted: Examples, x: jax.Array) -> jax.Array:
        return compare_all(params.weights, adapted, x)[1]

    def trace(params: Params, pairs: Pairs, key: jax.Array | None = None) -> dict[str, jax.Array]:
        require_kind("arc", pairs, Pairs)
        each = jax.vmap(compare, (None, 0, 0))
        _, windows, verdicts = ops.fast_path(lambda: each(params.weights, *pairs[:2]))
        return {"windows": windows, "logits": verdicts, "probabilities": jax.nn.sigmoid(verdicts)}

    def score(params: Params, episode: Episode | Pairs, key: jax.Array | None = None) -> Metrics:
        require_kind("arc", episode, Episode, Pairs)
        if isinstance(episode, Pairs):
            return verification(trace(params, episode)["logits"][:, -1], episode, unlike_weight)
        support, query = episode
        log_odds, logits = compare_all(params.weights, support, query.x)
        is_pair, same = (
            real_rows(query)[:, None] & real_rows(support),
            query.y[:, None] == support.y,
        )
        metrics = measure(logits, query, default_loss)
        pair_loss = ops.pair_loss(log_odds, is_pair & same, is_pair & ~same, unlike_weight)
        return metrics | {"loss": metrics["loss"] + pair_loss}

    def loss(params: Params, episode: Episode | Pairs, key: jax.Array) -> tuple[jax.Array, Aux]:
        metrics = score(params, episode)
        return metrics["loss"], Aux(metrics, None)

    head = Learner(init, keep_embeddings, predict, loss, score, trace=trace)
    return on_embeddings(encoder, head, math.prod(maps))


def _in_context(
    context: Context, outputs: jax.Array, log_odds: jax.Array, mask: jax.Array
) -> jax.Array:
    # An LSTM needs an order. That of the verdicts leaks no label, and puts rivals side by side.
    order = jnp.argsort(log_odds)
    gates = ((context.forward, False), (context.backward, True))
    both = [sweep(each, outputs[order], mask[order], reverse) for each, reverse in gates]
    return (jnp.concatenate(both, 1) @ context.score)[jnp.argsort(order)]
