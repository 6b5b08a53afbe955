"""A discriminant on embeddings: a pretrained encoder's, or the user's own numbers."""

import functools
from typing import Any

import jax
import numpy as np

from metajax import pretrained
from metajax.data.columns import Columns
from metajax.data.packing import Packed, packed
from metajax.data.preprocessing import Preprocess, prepared
from metajax.data.prompts import as_phrases
from metajax.data.tokens import Tokenizing
from metajax.episode import PyTree
from metajax.models.from_nnx import from_nnx
from metajax.models.model import Params
from metajax.ops.fast_path import fast_path
from metajax.serving.basis import Fitted, Progress, Scores, Support
from metajax.serving.batches import as_inputs, in_batches
from metajax.serving.discriminant import ANY_DISCRIMINANT, Discriminant, fit_discriminant
from metajax.serving.names import telling_classes

# Unnamed rows of this many numbers are embeddings, whose direction is what matters.
_EMBEDDING_SIZE = 64


class OnNumbers:
    """Rows of numbers are their own embeddings."""

    keeps_inputs = True
    weights: PyTree = None

    def __init__(self, preprocess: Preprocess) -> None:
        self.preprocess = preprocess

    def record(self) -> dict[str, Any]:
        return {"kind": "numbers"}

    def encode(self, inputs: Any) -> np.ndarray:
        return prepared(self.preprocess, inputs).reshape(len(inputs), -1)

    def fit(self, support: Support, progress: Progress) -> Fitted:
        is_table = isinstance(self.preprocess, Columns) and self.preprocess.names
        return fit_discriminant(support, not is_table and support.rows.shape[1] >= _EMBEDDING_SIZE)

    def like(self, support: Support) -> PyTree:
        return ANY_DISCRIMINANT

    def answer(self, adapted: Discriminant, rows: np.ndarray) -> Scores:
        return adapted(rows)

    def traced(self, adapted: Discriminant, x: jax.Array) -> Scores:
        return adapted(x.reshape(len(x), -1))


class OnEncoder:
    """A pretrained encoder, left as it is."""

    keeps_inputs = False

    def __init__(self, module: Any, preprocess: Preprocess) -> None:
        self.preprocess, self.architecture = preprocess, pretrained.architecture_of(module)
        self.model = from_nnx(module)
        self.weights = self.model.params

    def record(self) -> dict[str, Any]:
        return {"kind": "encoder", "architecture": self.architecture}

    def encode(self, inputs: Any) -> np.ndarray:
        rows = prepared(self.preprocess, inputs)
        if isinstance(self.preprocess, Tokenizing):
            return self.embed_tokens(self.weights, rows)
        return in_batches(functools.partial(self._embed, self.weights), rows)

    def fit(self, support: Support, progress: Progress) -> Fitted:
        if not isinstance(self.preprocess, Tokenizing):
            return fit_discriminant(support, by_direction=True)
        named = self.encode(as_phrases(support.names))

        def with_names(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            classes = telling_classes(named, x, y)
            return np.concatenate([x, named[classes]]), np.concatenate([y, classes])

        return fit_discriminant(support, True, with_names)

    def like(self, support: Support) -> PyTree:
        return ANY_DISCRIMINANT

    def answer(self, adapted: Discriminant, rows: np.ndarray) -> Scores:
        return adapted(rows)

    def traced(self, adapted: Discriminant, x: jax.Array) -> Scores:
        return adapted(self.model.restore(self.weights)(as_inputs(x)))

    def embed_tokens(self, params: Params, tokens: np.ndarray) -> np.ndarray:
        embeddings = np.empty((len(tokens), self.model.output_size or 0), np.float32)
        running = [(batch.texts, self._embed_packed(params, batch)) for batch in packed(tokens)]
        for texts, rows in running:
            embeddings[texts[texts >= 0]] = np.asarray(rows)[texts >= 0]
        return embeddings

    @functools.cached_property
    def _embed(self) -> Any:
        def embed(params: Params, x: jax.Array) -> jax.Array:
            return self.model.run(params, as_inputs(x), normalization="stored")[0]

        return jax.jit(embed)

    @functools.cached_property
    def _embed_packed(self) -> Any:
        def embed(params: Params, batch: Packed) -> jax.Array:
            bert = self.model.restore(params)
            return fast_path(
                lambda: bert.finish(bert.begin(*batch[:3]), *batch[1:3], len(batch.texts))
            )

        return jax.jit(embed)
