"""What a classifier and a regressor share: reading examples, streaming, saving and exporting."""

import abc
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from PIL import Image

from metajax.data import own
from metajax.data.columns import Columns, as_rows
from metajax.data.preprocessing import kind_taken, record_of
from metajax.episode import PyTree
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.serving import sources, store
from metajax.serving.basis import ANY_ARRAY, Basis, Progress, Scores, Support
from metajax.serving.export import write_exported

Place = str | os.PathLike[str]

MOST_EXAMPLES = 200_000
_INPUTS_A_CHUNK = {"images": 32, "text": 2048, "numbers": 2048}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Adapted(abc.ABC):
    """A model adapted to a support set.

    Attributes:
        validation: Figures from cross-validation on the support set, if it allowed any.
    """

    _basis: Basis
    _support: Support
    _adapted: PyTree
    _calibration: Any
    _seed: int
    validation: dict[str, float]

    @property
    def preprocess(self) -> Any:
        """What makes the model's input from an image, a text or a row of numbers."""
        return self._basis.preprocess

    @property
    def keeps_inputs(self) -> bool:
        """Whether this holds its support examples themselves, and not only embeddings of them."""
        return self._basis.keeps_inputs

    def save(self, path: Place, overwrite: bool = False) -> None:
        """Write one file, which holds all that is needed to predict and to adapt further."""
        store.require_free(Path(path), overwrite)
        record = {
            "kind": type(self).__name__,
            "classes": self._support.names,
            "seed": self._seed,
            "validation": self.validation,
            "basis": self._basis.record(),
            "preprocess": record_of(self.preprocess),
        }
        arrays = {"weights": self._basis.weights, "support": self._support._replace(names=())}
        store.write(
            Path(path),
            record,
            arrays | {"adapted": self._adapted, "calibration": self._calibration},
        )

    @classmethod
    def load(cls, path: Place, learner: Learner | None = None) -> Self:
        """Open what `save` wrote. If it was made from your own `learner`, pass that again."""
        with store.reading(own.existing(path)) as (record, arrays):
            if record["kind"] != cls.__name__:
                raise MetajaxError(f"{path} is not a {cls.__name__}. Use {record['kind']}.load.")
            basis = sources.restored(record["basis"], record["preprocess"], learner)
            basis.weights = jax.device_put(store.filled("weights", basis.weights, arrays))
            support = store.filled("support", Support(ANY_ARRAY, ANY_ARRAY, (), ANY_ARRAY), arrays)
            support = support._replace(names=tuple(record["classes"]))
            adapted = store.filled("adapted", basis.like(support), arrays)
            calibration = store.filled("calibration", cls._calibration_like(), arrays)
            return cls(basis, support, adapted, calibration, record["seed"], record["validation"])

    def export(self, path: Place, overwrite: bool = False) -> Path:
        """Write a `jax.export` program, and return the path of the JSON that describes it."""
        about = {"classes": self._support.names} if self._support.names else {}

        def program(x: jax.Array) -> dict[str, Any]:
            x = self.preprocess.standardized(x) if isinstance(self.preprocess, Columns) else x
            return self._finished(self._basis.traced(self._adapted, x))

        return write_exported(program, self.preprocess, about, Path(path), overwrite)

    def _answers(self, inputs: Iterable[Any]) -> Iterator[dict[str, np.ndarray]]:
        """The finished answers for one chunk of `inputs` after another."""
        if isinstance(inputs, str | os.PathLike | Image.Image):
            raise MetajaxError("This takes many inputs at a time. Put a single one in a list.")
        items = iter(as_rows(inputs) if hasattr(inputs, "shape") else inputs)
        size = _INPUTS_A_CHUNK[kind_taken(self.preprocess)]
        while chunk := list(itertools.islice(items, size)):
            with np.errstate(all="ignore"):
                scores = self._basis.answer(self._adapted, self._basis.encode(chunk))
            require_finite(scores)
            yield self._finished(scores)

    @staticmethod
    def _calibration_like() -> PyTree:
        return None

    @abc.abstractmethod
    def _finished(self, scores: Scores) -> dict[str, Any]:
        """The answers for `scores`, which may be NumPy's or JAX's."""


def basis_for(
    inputs: Any, using: Any, headings: own.Headings, fine_tune: bool, preprocess: Any
) -> Basis:
    """The basis that `using` names, or the usual one for `inputs`, once `gathered`."""
    if isinstance(inputs, Path):
        kind = own.kind_in(inputs, headings) if using is None else None
    else:
        kind = own.kind_of(inputs)
    return sources.opened(using, kind, fine_tune, preprocess)


def examples_in(
    inputs: Any, answers: Any, basis: Basis, headings: own.Headings, answer: str
) -> own.Labelled:
    """`inputs` and their `answers`, or all that the file `inputs` holds."""
    inputs = gathered(inputs)
    if isinstance(inputs, Path) != (answers is None):
        raise MetajaxError(f"Pass a path alone, or a list of inputs and a list of {answer}s.")
    if answers is not None:
        examples = own.Labelled(inputs, answers)
    else:
        kind = kind_taken(basis.preprocess) if basis.preprocess else "numbers"
        known = headings.features or getattr(basis.preprocess, "names", None)
        wanted = dataclasses.replace(headings, features=known)
        examples = own.read_labelled(inputs, kind, wanted, answer)
    if (count := len(examples.inputs)) > MOST_EXAMPLES:
        raise MetajaxError(
            f"A support set holds at most {MOST_EXAMPLES:,} examples, not {count:,}. Use fewer."
        )
    if len(tasks := set(examples.tasks or ())) > 1:
        raise MetajaxError(
            f"{inputs} holds {len(tasks)} tasks, and adapting is to one. Keep one task's rows, "
            "or delete the task column to pool them."
        )
    sources.settle_columns(basis, examples.inputs)
    return examples


def gathered(inputs: Any) -> Any:
    """`inputs` as a path that exists, an array or a list."""
    if isinstance(inputs, str | os.PathLike):
        return own.existing(inputs)
    rows = as_rows(inputs) if hasattr(inputs, "shape") else list(inputs)
    if not len(rows):
        raise MetajaxError("There are no examples. Pass at least one of each class.")
    return rows


def encoded(basis: Basis, inputs: Any, progress: Progress) -> np.ndarray:
    size, parts = _INPUTS_A_CHUNK[kind_taken(basis.preprocess)], []
    for start in range(0, len(inputs), size):
        progress("Reading", start, len(inputs))
        parts.append(basis.encode(inputs[start : start + size]))
    return np.concatenate(parts)


def require_finite(scores: Scores | None) -> None:
    if scores and not np.isfinite(scores.outputs.max(-1)).all():
        raise MetajaxError(
            "The model's answer is not finite. Check that the inputs are on the scale of those "
            "that it was trained on."
        )
