"""A trained learner, which adapts to the support set in its own way."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from metajax.data.packing import with_width
from metajax.data.preprocessing import Preprocess, prepared
from metajax.data.tokens import Tokenizing
from metajax.episode import Examples, PyTree
from metajax.errors import MetajaxError, TooManyWays
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.serving.basis import Fitted, Progress, Scores, Support
from metajax.serving.batches import as_inputs, in_batches, trimmed
from metajax.serving.discriminant import ANY_DISCRIMINANT, Discriminant, fit_discriminant
from metajax.serving.folds import cross_validated

# An inner loop takes the whole support set as one batch.
_MOST_EXAMPLES = 5000


class Learned(NamedTuple):
    """What the learner made of the support set, and a discriminant if it has embeddings.

    The discriminant judges closeness, and stands in for a memory that has too few labels.
    """

    own: PyTree
    discriminant: Discriminant | None


class OnLearner:
    """A learner and its parameters. `run` holds what builds them again, if a run trained them."""

    def __init__(
        self, learner: Learner, params: Params, preprocess: Preprocess, run: Any = None
    ) -> None:
        if learner.transductive:
            raise MetajaxError(
                "A classifier answers each input alone. Build the learner again with "
                "transductive=False, which takes the same parameters."
            )
        self.preprocess, self.weights, self.learner, self.run = preprocess, params, learner, run
        self.keeps_inputs = learner.frozen is None
        self._head: Any = learner.frozen or learner
        self._predict_compiled = jax.jit(self._predict)
        self._embed_compiled = jax.jit(self._embed)

    def record(self) -> dict[str, Any]:
        return {"kind": "learner", "run": self.run}

    def encode(self, inputs: Any) -> np.ndarray:
        rows = prepared(self.preprocess, inputs)
        if isinstance(self.preprocess, Tokenizing):
            rows = with_width(rows, self.preprocess.most_tokens)
        if self.keeps_inputs:
            return rows
        return in_batches(functools.partial(self._embed_compiled, self.weights), rows)

    def fit(self, support: Support, progress: Progress) -> Fitted:
        if self.keeps_inputs and len(support.y) > _MOST_EXAMPLES:
            raise MetajaxError(
                f"This learner adapts on at most {_MOST_EXAMPLES:,} examples, not "
                f"{len(support.y):,}. Use fewer, or a pretrained encoder or metric learner."
            )
        plain = None if self.keeps_inputs else fit_discriminant(support, by_direction=True)
        adapt = self._adapter(support)
        if adapt is None:
            assert plain
            return plain._replace(adapted=Learned(None, plain.adapted))

        def adapted(is_held_out: np.ndarray) -> PyTree:
            return adapt(self.weights, _examples(support, ~is_held_out))

        def score(is_held_out: np.ndarray) -> Scores:
            progress("Adapting", int(support.folds[is_held_out][0]), support.folds.max() + 2)
            return self.answer(Learned(adapted(is_held_out), None), support.rows[is_held_out])

        scores = cross_validated(score, support.folds)
        if scores and plain and plain.held_out:
            scores = Scores(scores.outputs, plain.held_out.closeness)
        learned = Learned(adapted(np.zeros(len(support.y), bool)), plain and plain.adapted)
        return Fitted(learned, scores, support.y[support.folds >= 0])

    def like(self, support: Support) -> PyTree:
        adapt, examples = self._adapter(support), _examples(support, support.folds < np.inf)
        own = adapt and jax.eval_shape(adapt, self.weights, examples)
        return Learned(own, None if self.keeps_inputs else ANY_DISCRIMINANT)

    def answer(self, adapted: Learned, rows: np.ndarray) -> Scores:
        own = jax.device_put(adapted.own)
        predict = functools.partial(self._predict_compiled, self.weights, own)
        return _scores(adapted, rows, functools.partial(in_batches, predict))

    def traced(self, adapted: Learned, x: jax.Array) -> Scores:
        rows = x if self.keeps_inputs else self._embed(self.weights, x)
        return _scores(adapted, rows, functools.partial(self._predict, self.weights, adapted.own))

    def _embed(self, params: Params, x: jax.Array) -> jax.Array:
        return self._head.embed(params, as_inputs(x))

    def _predict(self, params: Params, own: PyTree, rows: jax.Array) -> jax.Array:
        return self._head.predict(params, own, as_inputs(rows))

    def _adapter(self, support: Support) -> Any:
        """The learner's compiled `adapt` for these classes, or None if they are too many."""

        def adapt(params: Params, examples: Examples, new_head: Any = None) -> PyTree:
            examples = Examples(as_inputs(examples.x), examples.y, examples.mask, examples.ways)
            start = new_head(params, examples) if new_head else params
            return self._head.adapt(start, examples, jax.random.key(0))

        compiled = jax.jit(adapt)
        try:
            compiled.eval_shape(self.weights, _examples(support, support.folds < np.inf))
        except TooManyWays:
            new_head = self.learner.new_head
            return new_head and jax.jit(functools.partial(adapt, new_head=new_head))
        return compiled


def _examples(support: Support, mask: np.ndarray) -> Examples:
    rows = trimmed(support.rows) if support.rows.dtype.kind == "i" else support.rows
    return Examples(rows, support.y, mask, len(support.names) or None)  # type: ignore[arg-type]


def _scores(adapted: Learned, rows: Any, predict: Any) -> Scores:
    plain = adapted.discriminant and adapted.discriminant(rows)
    outputs = plain.outputs if plain and adapted.own is None else predict(rows)
    return Scores(outputs, plain.closeness if plain else outputs.max(-1))
