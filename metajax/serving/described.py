"""A zero-shot learner, whose support set describes the classes and holds no example of them."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from metajax.data.own import as_names
from metajax.data.preprocessing import Preprocess, preprocess_from
from metajax.data.prompts import TEMPLATES, as_phrases, prompts
from metajax.data.tokens import Tokenizing
from metajax.episode import Examples, PyTree
from metajax.errors import MetajaxError
from metajax.models.words import FIRST_WORD
from metajax.serving.basis import Basis, Fitted, Progress, Support
from metajax.serving.batches import in_batches
from metajax.serving.learned import Learned, OnLearner

# Class names, or for each class a description or a list of them.
Descriptions = Iterable[str] | Mapping[str, Any]


class OnDescriptions(OnLearner):
    """Its support rows are embedded descriptions, which cannot be held out as examples can."""

    @classmethod
    def of(cls, basis: Basis) -> "OnDescriptions":
        if not (isinstance(basis, OnLearner) and getattr(basis.learner.frozen, "describe", None)):
            raise MetajaxError(
                "Only a zero-shot learner knows classes by names or descriptions. Pass a run of "
                "one, such as contrastive-ucm, or else give labelled examples."
            )
        return cls(basis.learner, basis.weights, basis.preprocess, basis.run)

    def record(self) -> dict[str, Any]:
        return super().record() | {"kind": "descriptions"}

    def described(
        self, classes: Descriptions, describing: Preprocess | None, templates: Sequence[str] | None
    ) -> tuple[np.ndarray, list[str]]:
        """A row for each description of `classes`, and the class of each."""
        if self.run:
            describing = preprocess_from(self.run["signature"]["describer"]["preprocess"])
            templates = templates or self.run["config"]["data"]["templates"]
        if describing is None:
            raise MetajaxError("Say what makes an array of a description, with describing=...")
        is_text = isinstance(describing, Tokenizing)
        if isinstance(classes, Mapping):
            each = [[d] if np.ndim(d) == (not is_text) else list(d) for d in classes.values()]
            names, said = as_names(list(classes), len(classes)), [d for ds in each for d in ds]
        elif is_text and not isinstance(classes, str):
            given = list(classes)
            names = list(dict.fromkeys(as_names(given, len(given))))
            each, said = [prompts([n], templates or TEMPLATES) for n in names], as_phrases(names)
        else:
            raise MetajaxError("Pass a list of names, or a dictionary of each class's description.")
        if not (each and all(each)):
            raise MetajaxError("Every class needs a description. Give at least two classes one.")
        if isinstance(describing, Tokenizing) and isinstance(describing.tokenizer, tuple):
            for place in np.flatnonzero(describing(said).max(1) < FIRST_WORD):
                raise MetajaxError(
                    f"No word of {said[place]!r} was in this run's captions, so it means nothing "
                    "to it. Use other words, or train with a pretrained describer."
                )
        rows = describing([d for ds in each for d in ds])  # type: ignore[arg-type]
        embedded = in_batches(functools.partial(jax.jit(self._head.describe), self.weights), rows)
        return embedded, [name for name, ds in zip(names, each, strict=True) for _ in ds]

    def fit(self, support: Support, progress: Progress) -> Fitted:
        return Fitted(Learned(self._adapt(support), None), None, support.y[:0])

    def like(self, support: Support) -> PyTree:
        return Learned(jax.eval_shape(lambda: self._adapt(support)), None)

    def _adapt(self, support: Support) -> PyTree:
        examples = Examples(support.rows, support.y, ways=len(support.names))
        return jax.jit(self._head.adapt)(self.weights, examples)
