"""The contract that every learner keeps, as a check to run on your own."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metajax.data.samplers import sample
from metajax.episode import Episode, Examples, PyTree, Sampler, count_rows, join_rows, real_rows
from metajax.learners.interface import Learner
from metajax.training.meta_gradient import meta_gradient
from metajax.training.plan import Plan, PlanChoice

_TASKS = 3


def check_learner(
    learner: Learner,
    sampler: Sampler,
    *,
    test_sampler: Sampler | None = None,
    plans: Sequence[PlanChoice] | None = None,
    tolerance: float = 1e-3,
) -> None:
    """Raise an `AssertionError` that names the first rule that `learner` breaks.

    1. `loss` gives a scalar, scalar metrics and a state like the one it got; `score` gives scalars.
    2. A new episode, key or set of parameters compiles nothing anew.
    3. Gradients are finite and reach every weight.
    4. `meta_gradient` equals `jax.grad` of `loss` under every plan.

    Where test episodes are `Episode`s of `Examples`, also:

    5. `predict` answers each query, and permuting the queries permutes the answers.
    6. A query alone gets the answer that it gets among others, unless the learner is transductive.
    7. Masked padding changes no score and, unless the loss is random, no loss, state or gradient.
    8. Another number of ways works, or is refused by a `ValueError` that mentions ways.

    Args:
        test_sampler: Gives the episodes to score, if `loss` takes another kind.
        plans: The plans to try. By default: "vmap", "sequential", and two tasks at a time.
        tolerance: The largest error allowed, relative to the norm of what is compared.
    """
    check = _Contract(learner, sampler, test_sampler, tolerance)
    check.shapes()
    check.gradients(("vmap", "sequential", Plan(1, 2)) if plans is None else plans)
    episode = check.tested
    if isinstance(episode, Episode) and isinstance(episode.support, Examples):
        check.predictions(episode)
        check.padding(episode)
        check.other_ways(episode)


class _Contract:
    def __init__(
        self, learner: Learner, sampler: Sampler, test_sampler: Sampler | None, tolerance: float
    ) -> None:
        self.learner, self.tolerance, self.key = learner, tolerance, jax.random.key(0)
        self.params = learner.init(self.key)
        self.episodes = [sample(sampler, jax.random.key(index + 1)) for index in range(_TASKS)]
        self.tested = self.episodes[0] if test_sampler is None else sample(test_sampler, self.key)
        self.score = jax.jit(learner.score)
        self.traces = 0

    @functools.cached_property
    def gradient(self) -> Callable[..., Any]:
        def loss(weights: PyTree, state: PyTree, episode: PyTree, key: jax.Array) -> Any:
            self.traces += 1
            return self.learner.loss(
                self.params._replace(weights=weights, state=state), episode, key
            )

        return jax.jit(jax.value_and_grad(loss, has_aux=True))

    def shapes(self) -> None:
        loss, aux = jax.eval_shape(self.learner.loss, self.params, self.episodes[0], self.key)
        scores = jax.eval_shape(self.score, self.params, self.tested, self.key)
        scalars = [loss, *aux.metrics.values(), *scores.values()]
        _require(all(a.shape == () for a in scalars), "The loss and all metrics must be scalars.")
        before, after = (jax.tree.map(jnp.shape, state) for state in (self.params.state, aux.state))
        _require(before == after, "aux.state must have the structure and shapes of params.state.")

    def gradients(self, plans: Sequence[PlanChoice]) -> None:
        tasks = zip(self.episodes, jax.random.split(self.key, _TASKS), strict=True)
        results = [self.gradient(*self.params, episode, key) for episode, key in tasks]
        (loss, aux), grads = jax.tree.map(lambda *each: np.mean(each, 0), *results)
        for path, grad in jax.tree.leaves_with_path(grads):
            name = jax.tree_util.keystr(path)
            _require(np.isfinite(grad).all(), f"The gradient of {name} is not finite.")
            _require(grad.any() or not grad.size, f"No gradient reaches {name}.")

        (_, first), step = results[0]
        moved = jax.tree.map(lambda weight, grad: weight - 1e-3 * grad, self.params.weights, step)
        self.gradient(moved, first.state, self.episodes[1], self.key)
        _require(self.traces == 1, "A new episode or new parameters made the loss compile again.")

        batch = jax.tree.map(lambda *each: jnp.stack(each), *self.episodes)
        for plan in plans:
            planned, planned_aux = meta_gradient(self.learner, plan)(self.params, batch, self.key)
            rule = f"Under the plan {plan!r}, meta_gradient must match jax.grad of loss in its"
            self._require_close(planned, grads, f"{rule} gradient.")
            self._require_close(planned_aux.metrics["loss"], loss, f"{rule} loss.")
            self._require_close(planned_aux.state, aux.state, f"{rule} state.")

    def predictions(self, episode: Episode) -> None:
        adapted = jax.jit(self.learner.adapt)(self.params, episode.support, self.key)
        predict = functools.partial(jax.jit(self.learner.predict), self.params, adapted)
        x, answers = episode.query.x, predict(episode.query.x)
        _require(count_rows(answers) == count_rows(x), "predict must answer each query.")
        order = np.random.default_rng(0).permutation(count_rows(x))
        rule = "Permuting the queries must permute the answers."
        self._require_close(predict(_take(x, order)), _take(answers, order), rule)
        if not self.learner.transductive:
            rule = "A query alone must get the same answer as among others."
            self._require_close(predict(_take(x, order[:1])), _take(answers, order[:1]), rule)

    def padding(self, episode: Episode) -> None:
        padded = Episode(*map(_padded, episode))
        score, expected = (self.score(self.params, each, self.key) for each in (padded, episode))
        self._require_close(score, expected, "Masked padding must not change the score.")
        if episode is not self.episodes[0]:
            return
        plain = self.gradient(*self.params, episode, self.key)
        # Dropout draws other masks for a longer batch, so only a fixed loss can be compared.
        if plain[0][0] == self.gradient(*self.params, episode, jax.random.key(1))[0][0]:
            rule = "Masked padding must not change the loss, the state or the gradient."
            self._require_close(self.gradient(*self.params, padded, self.key), plain, rule=rule)

    def other_ways(self, episode: Episode) -> None:
        ways = episode.support.ways
        for other in () if ways is None else {max(2, ways - 1), ways + 1} - {ways}:
            support = dataclasses.replace(episode.support, y=episode.support.y % other, ways=other)
            try:
                adapted = jax.eval_shape(self.learner.adapt, self.params, support, self.key)
                logits = jax.eval_shape(self.learner.predict, self.params, adapted, episode.query.x)
            except ValueError as error:
                _require("ways" in str(error), f"Refusing {other} ways must say why, not: {error}")
            else:
                _require(logits.shape[-1] == other, f"{other} ways must work or be refused.")

    def _require_close(self, actual: PyTree, expected: PyTree, rule: str) -> None:
        a, b = (
            np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(tree))])
            for tree in (actual, expected)
        )
        error = np.linalg.norm(np.where(a == b, 0, a - b))
        _require(error <= self.tolerance * np.linalg.norm(b[np.isfinite(b)]), rule)


def _require(condition: Any, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


def _take(tree: PyTree, rows: np.ndarray) -> PyTree:
    return jax.tree.map(lambda a: a[rows], tree)


def _padded(examples: Examples) -> Examples:
    """Put two masked rows of nonsense first."""

    def nonsense(a: jax.Array) -> jax.Array:
        return jnp.full(
            (2, *a.shape[1:]), 37 if jnp.issubdtype(a.dtype, jnp.floating) else 1, a.dtype
        )

    real = (examples.x, examples.y)
    x, y = join_rows(jax.tree.map(nonsense, real), real)
    return Examples(x, y, jnp.pad(real_rows(examples), (2, 0)), examples.ways)
