"""Numbers as a model's inputs: the columns of a table, or arrays of any shape."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from metajax.errors import MetajaxError

# More rows than this would not change a column's mean or deviation.
_MOST_ROWS_MEASURED = 20_000


@dataclasses.dataclass(frozen=True)
class Columns:
    """Turns rows of numbers into floats of one `shape`.

    Attributes:
        names: The table's columns, in the order that the model takes them.
        mean: With `deviation`, what standardises each column.
        target: For regression, the mean and the deviation of the target.
        are_counts: Whether rows are histograms. The roots of their shares then take their place,
            which makes Euclidean distance Hellinger's.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None
    target: tuple[float, float] | None = None
    are_counts: bool = False

    @classmethod
    def like(cls, inputs: Any) -> "Columns":
        """The columns that `inputs` have, unscaled."""
        rows = as_rows(inputs[:1])
        names = rows.dtype.names
        return cls((len(names),) if names else rows.shape[1:] or (1,), names)

    def standardizing(self, inputs: Any, rows: np.ndarray) -> "Columns":
        """These columns, scaled so that `inputs[rows]` has mean 0 and deviation 1."""
        if len(self.shape) > 1:
            return self
        some = np.sort(rows)[:: math.ceil(len(rows) / _MOST_ROWS_MEASURED)]
        mean, deviation = moments(self._rooted(self._plain(inputs[some])))
        return dataclasses.replace(self, mean=tuple(mean), deviation=tuple(deviation))

    def __call__(self, inputs: Any) -> np.ndarray:
        x = self._plain(inputs)
        with np.errstate(over="ignore"):
            x = self.standardized(x).astype(np.float32)
        if not np.isfinite(x).all():
            raise MetajaxError(
                "An input holds NaN, infinity or a number beyond 3e38. Correct it, or remove it."
            )
        return x

    def standardized(self, x: Any) -> Any:
        x = self._rooted(x)
        return x if self.mean is None else (x - np.array(self.mean)) / np.array(self.deviation)

    def scaled_targets(self, targets: np.ndarray) -> np.ndarray:
        """Regression targets on the scale that the model learns them at."""
        mean, deviation = self.target or (0, 1)
        return ((targets - mean) / deviation).astype(np.float32)

    def unscaled_targets(self, outputs: Any) -> Any:
        mean, deviation = self.target or (0, 1)
        return outputs * deviation + mean

    def _rooted(self, x: Any) -> Any:
        if not self.are_counts:
            return x
        counts = x.clip(0)
        return (counts / counts.sum(-1, keepdims=True).clip(1e-30)) ** 0.5

    def _plain(self, inputs: Any) -> np.ndarray:
        x = as_rows(inputs)
        if x.dtype.names:
            present = {name.casefold(): name for name in x.dtype.names}
            wanted = self.names or x.dtype.names
            for name in (name for name in wanted if name.casefold() not in present):
                raise MetajaxError(f"The inputs have no column {name!r}. Add it.")
            x = recfunctions.structured_to_unstructured(x[[present[n.casefold()] for n in wanted]])
        if x.dtype.kind not in "biuf":
            raise MetajaxError(f"This model takes numbers, not {x.dtype}. Pass rows of numbers.")
        if [n for n in x.shape[1:] if n != 1] != [n for n in self.shape if n != 1]:
            raise MetajaxError(
                f"This model takes inputs of shape {self.shape}, but these have {x.shape[1:]}. "
                "Pass one row of that shape for each input."
            )
        return (x / 255 if are_pixels(x) else x).reshape(len(x), *self.shape)


def as_rows(inputs: Any) -> np.ndarray:
    """`inputs` as one array. The columns of a data frame become its fields."""
    try:
        return (
            inputs.to_records(index=False) if hasattr(inputs, "to_records") else np.asarray(inputs)
        )
    except ValueError as error:
        raise MetajaxError("The inputs differ in shape. Give them all the same one.") from error


def are_pixels(x: Any) -> bool:
    """Whether `x` is a batch of images in bytes, which models take as floats in [0, 1]."""
    return bool(x.dtype == np.uint8 and len(x.shape) > 2)


def moments(x: np.ndarray) -> tuple[list[float], list[float]]:
    """The mean of each column, and its deviation, or 1 if it is constant."""
    x = np.asarray(x, float)
    return x.mean(0).tolist(), np.where(np.ptp(x, 0) > 0, x.std(0), 1).tolist()
