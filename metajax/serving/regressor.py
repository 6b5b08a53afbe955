"""A meta-trained regression model, adapted to the few rows of one new task."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from metajax.data.columns import Columns
from metajax.data.own import Headings
from metajax.errors import MetajaxError
from metajax.serving import sources
from metajax.serving.adapted import (
    Adapted,
    basis_for,
    encoded,
    examples_in,
    gathered,
    require_finite,
)
from metajax.serving.basis import Basis, Progress, Scores, Support, silently
from metajax.serving.folds import arranged


class Regressor(Adapted):
    """Predicts a number for each row of numbers. `adapt` and `load` make one."""

    @classmethod
    def adapt(
        cls,
        inputs: Any,
        targets: Any = None,
        using: sources.Source = None,
        *,
        headings: Headings | None = None,
        seed: int = 0,
        progress: Progress = silently,
    ) -> "Regressor":
        """Adapt `using`, a regression run's folder or `(learner, params)`, to rows or a table."""
        inputs = gathered(inputs)
        basis = basis_for(inputs, using, headings or Headings(), False, None)
        if not (isinstance(using, tuple) or sources.is_for_regression(basis)):
            raise MetajaxError(
                "Regression needs a model trained for it. Pass such a run as using=."
            )
        return cls.on(basis, inputs, targets, headings, seed, progress)

    @classmethod
    def on(
        cls, basis: Basis, inputs: Any, targets: Any, headings: Any, seed: int, progress: Progress
    ) -> "Regressor":
        """`adapt`, for a basis that is already open."""
        inputs, targets, _ = examples_in(inputs, targets, basis, headings or Headings(), "target")
        rows, values, columns = (
            encoded(basis, inputs, progress),
            Columns((1,))(targets),
            basis.preprocess,
        )
        assert isinstance(columns, Columns)
        if len(values) != len(rows):
            raise MetajaxError(f"There are {len(rows)} rows and {len(values)} targets. Match them.")
        order, folds = arranged(rows, np.zeros(len(rows), int), seed)
        support = Support(rows[order], columns.scaled_targets(values)[order], (), folds)
        adapted, scores, truth = basis.fit(support, progress)
        require_finite(scores)
        validation = {}
        if scores:
            errors = columns.unscaled_targets(scores.outputs) - columns.unscaled_targets(truth)
            validation = {"rmse": float(np.mean(errors**2) ** 0.5), "examples": len(truth)}
        return cls(basis, support, adapted, None, seed, validation)

    def predict(self, inputs: Iterable[Any]) -> np.ndarray:
        """The value for each row, in the targets' own units."""
        return np.fromiter(self.stream(inputs), float)

    def stream(self, inputs: Iterable[Any]) -> Iterator[float]:
        """`predict`, in flat memory for any number of inputs."""
        for answers in self._answers(inputs):
            yield from answers["value"].tolist()

    def _finished(self, scores: Scores) -> dict[str, Any]:
        return {"value": self.preprocess.unscaled_targets(scores.outputs[:, 0])}
