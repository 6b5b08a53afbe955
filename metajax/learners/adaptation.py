"""All that the gradient-based learners share. Each adds only its own way to descend."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp

from metajax.episode import Episode, Examples, PyTree, count_rows, require_kind
from metajax.errors import MetajaxError, TooManyWays, require_at_least
from metajax.gradients.hoisting import hoisted
from metajax.learners.interface import Aux, Learner
from metajax.learners.minibatches import minibatch
from metajax.learners.new_head import with_new_head
from metajax.learners.objectives import ExampleLoss, Metrics, default_loss, masked_mean, measure
from metajax.models.filters import Filter, matching, only, replaced
from metajax.models.layers import in_last_layers
from metajax.models.model import Model, Params, extend, separate


class Options(TypedDict, total=False):
    """The keyword arguments of every gradient-based learner.

    Attributes:
        example_loss: `fn(outputs, y)`, a loss for each example. By default it is cross-entropy
            for integer labels, and otherwise squared error.
        transductive: Normalise queries with their own batch statistics, as the MAML paper does,
            rather than with the support set's. Each answer then depends on the other queries.
        adapt: The weights that the inner loop changes, by default all: a part of their path such
            as "head" or "blocks/3", a list of those, or `fn(path, array)`.
        batch_size: The examples in each inner step, by default the whole support set.
    """

    example_loss: ExampleLoss
    transductive: bool
    adapt: Filter | None
    batch_size: int | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FastWeights:
    """A model adapted to one task: its weights, and the support set's batch statistics."""

    weights: PyTree
    state: PyTree
    ways: int | None = dataclasses.field(metadata={"static": True})


class Task(NamedTuple):
    """One support set, as a problem for `inner_loop`.

    Attributes:
        start: The weights to adapt, with None for the others.
        loss: `loss(weights, step)` on the support set.
        finish: `finish(weights, steps_taken)` gives the adapted model.
        added: What the learner keeps beside the model's parameters.
    """

    start: PyTree
    loss: Callable[[PyTree, jax.Array], jax.Array]
    finish: Callable[[PyTree, jax.Array | int], FastWeights]
    added: Params


Descend = Callable[[Task, int], PyTree]
# The query set's metrics, from the adapted weights and the steps taken.
Judge = Callable[[PyTree, jax.Array | int], Metrics]
Objective = Callable[[Task, Judge], tuple[jax.Array, Aux]]


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """How a model meets a support set.

    Attributes:
        only_head: Without an `adapt` filter, adapt the last layer that the model runs.
        per_step: The leaves that the inner loop leaves to `at_step`.
        at_step: `at_step(weights, added, step)` gives the model's weights for one step.
    """

    name: str
    network: Model
    inner_steps: int
    test_steps: int | None = None
    _: dataclasses.KW_ONLY
    example_loss: ExampleLoss = default_loss
    transductive: bool = False
    adapt: Filter | None = None
    batch_size: int | None = None
    only_head: bool = False
    per_step: list[bool] | None = None
    at_step: Callable[[PyTree, PyTree, jax.Array], PyTree] = lambda weights, *_: weights

    def __post_init__(self) -> None:
        require_at_least(0, inner_steps=self.inner_steps, test_steps=self.test_steps or 0)
        require_at_least(1, batch_size=1 if self.batch_size is None else self.batch_size)
        if not jax.tree.leaves(self.adapted(self.network.initial.weights)):
            raise MetajaxError(f"{self.name} has no weight to adapt. Widen the filter adapt=.")

    def adapted(self, weights: PyTree) -> PyTree:
        """The weights that the filter leaves to the inner loop, with None for the others."""
        count = len(jax.tree.leaves(weights))
        chosen = [True] * count if self.adapt is None else matching(weights, self.adapt)
        pairs = zip(chosen, self.per_step or [False] * count, strict=True)
        return only(weights, [is_chosen and not is_apart for is_chosen, is_apart in pairs])

    def learner(
        self,
        descend: Descend,
        added: Params | Callable[[jax.Array], Params] | None = None,
        objective: Objective | None = None,
    ) -> Learner:
        """The learner that adapts by `descend(task, steps)`, and also learns what is `added`.

        That may be drawn from a key. It trains on the query loss, or on `objective`, whose `Aux`
        holds the next added state.
        """
        steps_at_test = self.inner_steps if self.test_steps is None else self.test_steps

        def query_loss(task: Task, judge: Judge) -> tuple[jax.Array, Aux]:
            metrics = judge(descend(task, self.inner_steps), self.inner_steps)
            return metrics["loss"], Aux(metrics, task.added.state)

        def init(key: jax.Array) -> Params:
            own = added(key) if callable(added) else added
            return extend(self.network.initial, own or Params(None))

        def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> FastWeights:
            task = self._task(params, support, jax.random.key(0) if key is None else key, None)
            return task.finish(descend(task, steps_at_test), steps_at_test)

        def predict(params: Params, adapted: FastWeights, x: PyTree) -> PyTree:
            return self._answer(adapted, x, None, None)

        def loss(params: Params, episode: Episode, key: jax.Array) -> tuple[jax.Array, Aux]:
            require_kind(self.name, episode, Episode)
            order_key, support_key, query_key = jax.random.split(key, 3)
            task = self._task(params, episode.support, order_key, support_key)

            def judge(weights: PyTree, steps: jax.Array | int) -> Metrics:
                key = jax.random.fold_in(query_key, steps)
                return self._metrics(task.finish(weights, steps), episode.query, key)

            value, aux = (objective or query_loss)(task, judge)
            state = extend(separate(params)[0], Params(None, aux.state)).state
            return value, Aux(aux.metrics, state)

        def score(params: Params, episode: Episode, key: jax.Array | None = None) -> Metrics:
            require_kind(self.name, episode, Episode)
            return self._metrics(adapt(params, episode.support, key), episode.query, None)

        def new_head(params: Params, support: Examples) -> Params:
            in_head = self._in_head(separate(params)[0], support.x)
            return with_new_head(self.network, params, support, in_head)

        return Learner(
            init,
            adapt,
            predict,
            loss,
            score,
            transductive=self.transductive,
            splits_rows=self.network.splits_rows,
            new_head=new_head,
        )

    def _task(
        self, params: Params, support: Examples, order_key: jax.Array, dropout_key: jax.Array | None
    ) -> Task:
        (weights, state), added = separate(params)
        support, start = support.with_safe_padding(), self.adapted(weights)
        if self.only_head and self.adapt is None:
            start = only(weights, self._in_head(Params(weights, state), support.x))

        def whole(fast: PyTree, step: jax.Array) -> PyTree:
            return self.at_step(replaced(weights, fast), added.weights, step)

        def run(examples: Examples, fast: PyTree, step: jax.Array) -> tuple[jax.Array, PyTree]:
            key = None if dropout_key is None else jax.random.fold_in(dropout_key, step)
            outputs, measured = self.network.on_rows(
                lambda weights, x, mask: self.network.measure(Params(weights, state), x, mask, key),
                whole(fast, step),
                examples.x,
                examples.mask,
            )
            losses = self.example_loss(self._for_ways(outputs, support.ways), examples.y)
            return masked_mean(losses, examples.mask), measured

        # The inner loop and the final statistics share this, so a frozen body runs once for both.
        on_all = hoisted(lambda fast, step: run(support, fast, step), start, jnp.int32(0))

        def loss(fast: PyTree, step: jax.Array) -> jax.Array:
            if self.batch_size is None or self.batch_size >= count_rows(support.x):
                return on_all(fast, step)[0]
            return run(minibatch(support, self.batch_size, order_key, step), fast, step)[0]

        def finish(fast: PyTree, steps: jax.Array | int) -> FastWeights:
            step = jnp.int32(steps)
            measured = state if self.transductive else on_all(fast, step)[1]
            return FastWeights(whole(fast, step), measured, support.ways)

        return Task(start, loss, finish, added)

    def _in_head(self, params: Params, x: PyTree) -> list[bool]:
        def apply(weights: PyTree) -> PyTree:
            return self.network.run(Params(weights, params.state), x, normalization="batch")[0]

        return in_last_layers(apply, params.weights, 1)

    def _answer(
        self, adapted: FastWeights, x: PyTree, mask: jax.Array | None, key: jax.Array | None
    ) -> PyTree:
        def run(weights: PyTree, x: PyTree, mask: jax.Array | None) -> tuple[PyTree, PyTree]:
            if not self.transductive:
                return self.network.run_measured(weights, adapted.state, x, key), None
            fast = Params(weights, adapted.state)
            return self.network.run(fast, x, normalization="batch", key=key, mask=mask)

        outputs, _ = self.network.on_rows(run, adapted.weights, x, mask)
        return self._for_ways(outputs, adapted.ways)

    def _metrics(self, adapted: FastWeights, query: Examples, key: jax.Array | None) -> Metrics:
        query = query.with_safe_padding()
        return measure(self._answer(adapted, query.x, query.mask, key), query, self.example_loss)

    def _for_ways(self, outputs: PyTree, ways: int | None) -> PyTree:
        """Keep the outputs that a task of `ways` classes uses."""
        if ways is None or getattr(outputs, "ndim", 0) < 2:
            return outputs
        # The user's own loss may read a lone output as a binary logit or a rank.
        if outputs.shape[-1] == 1 and self.example_loss is not default_loss:
            return outputs
        if outputs.shape[-1] < ways:
            raise TooManyWays(
                f"This task has {ways} ways, but the model has {outputs.shape[-1]} outputs. "
                f"Use at most {outputs.shape[-1]} ways, or train a model with {ways} outputs."
            )
        return outputs[..., :ways]
