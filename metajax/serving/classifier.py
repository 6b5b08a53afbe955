"""A classifier with named classes, made from a few labelled examples."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metajax.data.own import Headings, as_names
from metajax.data.preprocessing import Preprocess
from metajax.episode import PyTree
from metajax.errors import MetajaxError, unknown_name
from metajax.serving import sources
from metajax.serving.adapted import (
    Adapted,
    basis_for,
    encoded,
    examples_in,
    gathered,
    require_finite,
)
from metajax.serving.basis import ANY_ARRAY, Basis, Progress, Scores, Support, silently
from metajax.serving.calibration import Calibration
from metajax.serving.described import Descriptions, OnDescriptions
from metajax.serving.folds import arranged

MOST_CLASSES = 10_000


class Prediction(NamedTuple):
    """The answer for one input.

    Attributes:
        label: The likeliest class, or None for "none of these".
        probability: The probability of the likeliest class, if the input is of a known class.
        probabilities: That of every class.
        familiarity: The share of known classes' inputs that look stranger than this one. It is
            None if no class has two examples.
    """

    label: str | None
    probability: float
    probabilities: dict[str, float]
    familiarity: float | None


class Classifier(Adapted):
    """Labels images, texts or rows of numbers. `adapt` and `load` make one, and it never changes.

    >>> sizes = Classifier.adapt([[1.0], [1.2], [8.0], [9.0]], ["small", "small", "big", "big"])
    >>> [answer.label for answer in sizes.predict([[2.0], [7.5]])]
    ['small', 'big']
    """

    @classmethod
    def adapt(
        cls,
        inputs: Any,
        labels: Any = None,
        using: sources.Source = None,
        *,
        fine_tune: bool = True,
        preprocess: Preprocess | None = None,
        headings: Headings | None = None,
        seed: int = 0,
        progress: Progress = silently,
    ) -> "Classifier":
        """Make a classifier from labelled examples.

        Args:
            inputs: Texts, images (paths, PIL images or arrays), or rows of numbers. Without
                `labels`, it is the path of class folders, an archive, a table or arrays.
            using: A pretrained encoder or its name, a run's folder, or `(learner, params)`. By
                default, texts and images get their usual encoder, and numbers need none.
            fine_tune: Whether to fine-tune a pretrained text encoder.
            preprocess: For your own learner, what turns an input into an array.
            headings: The columns to read from a table.
            seed: The seed of cross-validation's folds.
            progress: Gets what is being done, how much of it is done, and how much there is.
        """
        inputs = gathered(inputs)
        basis = basis_for(inputs, using, headings or Headings(), fine_tune, preprocess)
        return cls.on(basis, inputs, labels, headings, seed, progress)

    @classmethod
    def zero_shot(
        cls,
        classes: Descriptions,
        using: sources.Source,
        *,
        templates: Sequence[str] | None = None,
        preprocess: Preprocess | None = None,
        describing: Preprocess | None = None,
    ) -> "Classifier":
        """Make a classifier with no examples, from a contrastive or zero-shot learner.

        Args:
            classes: Their names, or a dictionary of each one's description: a text, a row of
                attributes, or a list of either. To choose a caption, let each describe itself.
            using: A run's folder, or `(learner, params)`.
            templates: The prompts that each name goes into, by default those of the run.
            preprocess: For your own learner, what turns an input into an array.
            describing: For your own learner, what turns descriptions into an array.
        """
        basis = OnDescriptions.of(sources.opened(using, None, False, preprocess))
        if basis.preprocess is None:
            raise MetajaxError("Say what makes an array of an input, with preprocess=...")
        rows, names = basis.described(classes, describing, templates)
        _require_classes(names)
        return cls._fitted(basis, rows, names, 0, silently)

    @classmethod
    def on(
        cls, basis: Basis, inputs: Any, labels: Any, headings: Any, seed: int, progress: Progress
    ) -> "Classifier":
        """`adapt`, for a basis that is already open."""
        if sources.is_for_regression(basis):
            raise MetajaxError("This run predicts numbers, not classes. Use Regressor.adapt.")
        inputs, names = _labelled(basis, inputs, labels, headings)
        _require_classes(names)
        return cls._fitted(basis, encoded(basis, inputs, progress), names, seed, progress)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, in the order of the probabilities."""
        return tuple(self._support.names)

    @property
    def is_zero_shot(self) -> bool:
        """Whether its support set describes the classes, in place of examples."""
        return isinstance(self._basis, OnDescriptions)

    @property
    def counts(self) -> dict[str, int]:
        """How many support examples each class has."""
        return dict(sorted(collections.Counter(self._labels).items()))

    def changed(
        self,
        inputs: Any = None,
        labels: Any = None,
        *,
        remove: str | Iterable[str] = (),
        headings: Headings | None = None,
        progress: Progress = silently,
    ) -> "Classifier":
        """A classifier without the classes in `remove`, and then with these examples added.

        It is what `adapt` would make of all the examples that remain.
        """
        if inputs is not None and self.is_zero_shot:
            raise MetajaxError(
                "This classifier knows its classes by descriptions, so it takes no examples. "
                "Make it again from its run, with all the classes."
            )
        gone = [remove] if isinstance(remove, str) else list(remove)
        gone = as_names(gone, len(gone))
        for name in (name for name in gone if name not in self.classes):
            raise unknown_name("class", name, self.classes)
        is_kept = ~np.isin(self._support.y, [self.classes.index(name) for name in gone])
        rows, names = self._support.rows[is_kept], [n for n in self._labels if n not in gone]
        inputs, added = (
            (None, []) if inputs is None else _labelled(self._basis, inputs, labels, headings)
        )
        _require_classes(names + added)
        if added:
            rows = np.concatenate([rows, encoded(self._basis, inputs, progress)])
        return self._fitted(self._basis, rows, names + added, self._seed, progress)

    def predict(self, inputs: Iterable[Any], reject: float = 0.0) -> list[Prediction]:
        """Answer each input from that input alone.

        Args:
            reject: Answer "none of these" where the familiarity is below this. It is about the
                share of known classes' inputs that will be turned away too.
        """
        return list(self.stream(inputs, reject))

    def stream(self, inputs: Iterable[Any], reject: float = 0.0) -> Iterator[Prediction]:
        """`predict`, in flat memory for any number of inputs."""
        if not 0 <= reject < 1:
            raise MetajaxError(f"reject is a share from 0 up to 1, such as 0.05, not {reject}.")
        if reject and not self.validation:
            raise MetajaxError(
                "To reject strange inputs, a classifier needs two examples of some classes. "
                "Add examples."
            )
        classes = self.classes
        for answers in self._answers(inputs):
            for shares, familiarity in zip(
                answers["probabilities"], answers["familiarity"], strict=True
            ):
                best, known = int(shares.argmax()), float(familiarity) if self.validation else None
                label = None if familiarity < reject else classes[best]
                by_class = dict(zip(classes, shares.tolist(), strict=True))
                yield Prediction(label, float(shares[best]), by_class, known)

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.classes)} classes, from {len(self._labels)} examples>"

    @property
    def _labels(self) -> list[str]:
        return [self._support.names[index] for index in self._support.y]

    @classmethod
    def _fitted(
        cls, basis: Basis, rows: np.ndarray, labels: Sequence[str], seed: int, progress: Progress
    ) -> "Classifier":
        places = {name: place for place, name in enumerate(sorted(set(labels)))}
        y = np.array([places[label] for label in labels], np.int32)
        order, folds = arranged(rows, y, seed)
        support = Support(rows[order], y[order], tuple(places), folds)
        adapted, scores, truth = basis.fit(support, progress)
        require_finite(scores)
        validation = {}
        if scores:
            accuracy = float(np.mean(scores.outputs.argmax(1) == truth))
            validation = {"accuracy": accuracy, "examples": len(truth)}
        return cls(
            basis, support, adapted, Calibration.of(scores, truth, support), seed, validation
        )

    @staticmethod
    def _calibration_like() -> PyTree:
        return Calibration(ANY_ARRAY, ANY_ARRAY, ANY_ARRAY)

    def _finished(self, scores: Scores) -> dict[str, Any]:
        return {
            "probabilities": self._calibration.probabilities(scores.outputs),
            "familiarity": self._calibration.familiarity(scores.closeness),
        }


def _labelled(basis: Basis, inputs: Any, labels: Any, headings: Any) -> tuple[Any, list[str]]:
    examples = examples_in(inputs, labels, basis, headings or Headings(), "label")
    return examples.inputs, as_names(examples.labels, len(examples.inputs))


def _require_classes(labels: Sequence[str]) -> None:
    names = set(labels)
    if len(names) < 2:
        found = f"only the class {labels[0]!r}" if names else "no class"
        raise MetajaxError(f"That gives {found}, and a classifier needs two. Add another class.")
    if len(names) > MOST_CLASSES:
        raise MetajaxError(
            f"A classifier has at most {MOST_CLASSES:,} classes, not {len(names):,}. "
            "Check that the labels are in the right column."
        )
