"""The one interface that every method implements."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax

from metajax.episode import Episode, Examples, PyTree, require_kind
from metajax.learners.objectives import ExampleLoss, Metrics, default_loss, measure
from metajax.models.model import Params


class Aux(NamedTuple):
    """What `loss` returns beside the loss: scalar metrics, and the next `Params.state`."""

    metrics: Metrics
    state: PyTree


class Fixed(NamedTuple):
    """Encoders with no weights to train, or None for one that has, and the loss that follows."""

    embed: Callable[[Params, PyTree], jax.Array] | None
    describe: Callable[[Params, PyTree], jax.Array] | None
    loss: Callable[..., tuple[jax.Array, Aux]]


class Frozen(NamedTuple):
    """A learner in two parts, so that each input is embedded only once.

    Attributes:
        embed: `embed(params, x)` gives a row for each input, from that input alone.
        score: `score(params, episode, key)`, for an episode of such rows.
        adapt: With `predict`, the learner's own function for such rows.
        describe: `describe(params, descriptions)` gives such rows for a zero-shot learner.
        fixed: What even training need run only once for each input.
    """

    embed: Callable[[Params, PyTree], jax.Array]
    score: Callable[..., Metrics]
    adapt: Callable[..., PyTree]
    predict: Callable[[Params, PyTree, jax.Array], PyTree]
    describe: Callable[[Params, PyTree], jax.Array] | None = None
    fixed: Fixed | None = None


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Learner:
    """Pure functions for one episode. Batching and compiling happen outside them.

    Attributes:
        init: `init(key)` gives the `Params` to start from.
        adapt: `adapt(params, support, key=None)` gives what was learned from the support set.
        predict: `predict(params, adapted, x)` gives the outputs for queries.
        loss: `loss(params, episode, key)` gives `(loss, Aux)` in training mode. Its gradient
            is the meta-gradient. By default it adapts, then predicts.
        score: `score(params, episode, key)` gives a dictionary of scalar metrics, with dropout
            off. By default it adapts, then predicts.
        transductive: Whether a query's answer depends on the other queries.
        metric: The name of the main metric, where `score` gives it and it is not the usual one.
        frozen: The learner in two parts, if adapting leaves the encoder alone.
        trace: `trace(params, episode, key)` gives named arrays that show the learner at work.
        splits_rows: Whether `loss` can spread one episode over several devices.
        new_head: `new_head(params, support)` gives parameters with an output for each of the
            support set's classes, if the model's are too few.
        repeats: How many updates in a row `fit` makes on the same episodes and keys.
    """

    init: Callable[[jax.Array], Params]
    adapt: Callable[..., PyTree]
    predict: Callable[[Params, PyTree, PyTree], PyTree]
    loss: Callable[..., tuple[jax.Array, Aux]]
    score: Callable[..., Metrics]
    transductive: bool
    metric: str | None
    frozen: Frozen | None
    trace: Callable[..., dict[str, jax.Array]] | None
    splits_rows: bool
    new_head: Callable[[Params, Examples], Params] | None
    repeats: int

    def __init__(
        self,
        init: Callable[[jax.Array], Params],
        adapt: Callable[..., PyTree],
        predict: Callable[[Params, PyTree, PyTree], PyTree],
        loss: Callable[..., tuple[jax.Array, Aux]] | None = None,
        score: Callable[..., Metrics] | None = None,
        *,
        example_loss: ExampleLoss = default_loss,
        transductive: bool = False,
        metric: str | None = None,
        frozen: Frozen | None = None,
        trace: Callable[..., dict[str, jax.Array]] | None = None,
        splits_rows: bool = False,
        new_head: Callable[[Params, Examples], Params] | None = None,
        repeats: int = 1,
    ) -> None:
        def usual_score(params: Params, episode: Episode, key: jax.Array | None = None) -> Metrics:
            require_kind("This learner", episode, Episode)
            query = episode.query.with_safe_padding()
            adapted = adapt(params, episode.support.with_safe_padding(), key)
            return measure(predict(params, adapted, query.x), query, example_loss)

        def usual_loss(
            params: Params, episode: Episode, key: jax.Array | None = None
        ) -> tuple[jax.Array, Aux]:
            metrics = usual_score(params, episode, key)
            return metrics["loss"], Aux(metrics, params.state)

        functions = (init, adapt, predict, loss or usual_loss, score or usual_score)
        values = (*functions, transductive, metric, frozen, trace, splits_rows, new_head, repeats)
        for field, value in zip(dataclasses.fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    @property
    def protocol(self) -> str:
        """The word that results carry: "transductive" or "non-transductive"."""
        return "transductive" if self.transductive else "non-transductive"
