"""What a classifier is built on: an encoder or a learner, behind one interface."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from metajax.data.preprocessing import Preprocess
from metajax.episode import PyTree

# Gets what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], object]
# In a tree of shapes, this stands for an array of any shape.
ANY_ARRAY: Any = object()


class Scores(NamedTuple):
    """For each input, the model's outputs, and a number that is lower for stranger inputs."""

    outputs: Any
    closeness: Any


class Support(NamedTuple):
    """The examples to adapt to.

    Attributes:
        rows: The inputs, as `Basis.encode` gave them.
        y: Each one's place among `names`, or its target for regression, which has no names.
        folds: The fold of cross-validation that holds each one out, or -1 for none.
    """

    rows: np.ndarray
    y: np.ndarray
    names: Sequence[str]
    folds: np.ndarray


class Fitted(NamedTuple):
    """What was learned, the scores of examples while they were held out, and their `y`."""

    adapted: PyTree
    held_out: Scores | None
    truth: np.ndarray


class Basis(Protocol):
    """Turns a support set into answers.

    Attributes:
        keeps_inputs: Whether rows are the inputs themselves, and not embeddings.
        weights: The arrays to store, which do not depend on the support set.
    """

    preprocess: Preprocess
    keeps_inputs: bool
    weights: PyTree

    def record(self) -> dict[str, Any]:
        """The JSON values from which `sources.restored` builds this again."""

    def encode(self, inputs: Any) -> np.ndarray:
        """A row for each image, text or list of numbers, from that input alone."""

    def fit(self, support: Support, progress: Progress) -> Fitted: ...

    def like(self, support: Support) -> PyTree:
        """The shapes of what `fit` learns."""

    def answer(self, adapted: PyTree, rows: np.ndarray) -> Scores: ...

    def traced(self, adapted: PyTree, x: jax.Array) -> Scores:
        """`encode` and `answer` as one JAX function of preprocessed inputs, for export."""


def silently(title: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
