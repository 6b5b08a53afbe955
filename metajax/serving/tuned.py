"""A text encoder whose last layers are fine-tuned on the support set.

Each fold of cross-validation tunes its own copy. That scores every example while it is held out,
and the mean of the copies, which between them saw every example, is the result.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from metajax.data.packing import lengths_of, with_width
from metajax.data.prompts import as_phrases
from metajax.episode import PyTree
from metajax.serving.basis import Fitted, Progress, Scores, Support
from metajax.serving.discriminant import ANY_DISCRIMINANT, Discriminant, best_candidate, candidates
from metajax.serving.frozen import OnEncoder
from metajax.serving.names import telling_classes
from metajax.serving.tuning import Tuner, last_layers, with_layers

# Tuning takes examples up to about this many tokens, which bounds its time. The head takes all.
_MOST_TOKENS = 60_000


class TunedText(NamedTuple):
    layers: PyTree
    head: Discriminant


class OnTunedEncoder:
    """Keeps the pretrained weights and the support set's tokens, to tune afresh for new classes."""

    keeps_inputs = True

    def __init__(self, module: Any, preprocess: Any) -> None:
        self.preprocess = preprocess
        self._frozen = OnEncoder(module, preprocess)
        self.weights = self._frozen.weights

    def record(self) -> dict[str, Any]:
        return self._frozen.record() | {"kind": "tuned encoder"}

    def encode(self, inputs: Any) -> np.ndarray:
        return with_width(self.preprocess(inputs), self.preprocess.most_tokens)

    def fit(self, support: Support, progress: Progress) -> Fitted:
        ways, names = len(support.names), self.encode(as_phrases(support.names))
        picks = _affordable(support)
        some = Support(support.rows[picks], support.y[picks], support.names, support.folds[picks])
        y = np.concatenate([some.y, np.arange(ways)])
        tuner = Tuner(self._frozen.model, self.weights, np.concatenate([some.rows, names]), y)
        x, named = np.split(tuner.embeddings, [len(picks)])
        folds = np.unique(some.folds[some.folds >= 0])
        copies: list[PyTree] = []

        def split(is_held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            progress("Fine-tuning", len(copies), len(folds))
            kept = np.flatnonzero(~is_held_out)
            members = np.append(kept, len(x) + telling_classes(named, x[kept], y[kept]))
            copies.append(tuner.tuned(members, len(copies)))
            tuned = tuner.embedded(copies[-1])
            return tuned[members], y[members], tuned[np.flatnonzero(is_held_out)]

        best, scores = best_candidate(split, some, by_direction=True)
        layers = jax.tree.map(lambda *a: sum(a) / len(a), *copies or [last_layers(self.weights)])
        classes = telling_classes(named, x, some.y)
        embeddings = self._embed(layers, np.concatenate([support.rows, names[classes]]))
        head = candidates(embeddings, np.concatenate([support.y, classes]), True)[best]
        return Fitted(TunedText(layers, head), scores, some.y[some.folds >= 0])

    def like(self, support: Support) -> PyTree:
        return TunedText(last_layers(self.weights), ANY_DISCRIMINANT)

    def answer(self, adapted: TunedText, rows: np.ndarray) -> Scores:
        return adapted.head(self._embed(adapted.layers, rows))

    def traced(self, adapted: TunedText, x: jax.Array) -> Scores:
        bert = self._frozen.model.restore(with_layers(self.weights, adapted.layers))
        return adapted.head(bert(x))

    def _embed(self, layers: PyTree, tokens: np.ndarray) -> np.ndarray:
        return self._frozen.embed_tokens(with_layers(self.weights, jax.device_put(layers)), tokens)


def _affordable(support: Support) -> np.ndarray:
    """As many examples as the budget allows, in equal numbers from each class and fold."""

    def places(groups: np.ndarray) -> np.ndarray:
        order = np.argsort(groups, kind="stable")
        return np.argsort(order) - np.searchsorted(groups[order], groups)

    folds = support.folds - support.folds.min()
    draws = np.random.RandomState(0).permutation(len(folds))
    turns = places((support.y * (folds.max() + 1) + folds)[draws])[np.argsort(draws)]
    cost = np.cumsum(np.bincount(turns, lengths_of(support.rows)))
    return np.flatnonzero(turns < max(1, np.sum(cost <= _MOST_TOKENS)))
