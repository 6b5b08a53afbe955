"""Examples grouped by class."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import psutil
from numpy.typing import ArrayLike

from metajax.errors import MetajaxError

# A split that would take more of the memory than this streams from disk.
MOST_MEMORY_SHARE = 1 / 16


@dataclasses.dataclass(frozen=True, eq=False)
class OnDisk:
    """Examples that `fit` and `evaluate` read only as episodes need them.

    Attributes:
        source: An array that is read by lists of rows, such as a memory map.
        rows: The rows of `source` that these examples are, in order.
        prepare: What to do to each batch that is read.
    """

    source: Any
    rows: np.ndarray
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.prepare(self.source[self.rows[index]])

    @functools.cached_property
    def _first(self) -> np.ndarray:
        return self[:1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._first.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._first.dtype

    def loaded_if_small(self) -> "np.ndarray | OnDisk":
        most = MOST_MEMORY_SHARE * psutil.virtual_memory().total
        return self[:] if len(self) * self._first.nbytes <= most else self


@dataclasses.dataclass(frozen=True, eq=False)
class Classes:
    """A set of classes.

    Attributes:
        x: All the examples, class after class, as an array or `OnDisk`.
        counts: How many examples each class has.
        names: The name of each class.
        title: What error messages call this set.
        families: The family of each class, such as its alphabet, if classes have them.
    """

    x: Any
    counts: np.ndarray
    names: tuple[str, ...]
    title: str = "the data"
    families: tuple[str, ...] | None = None

    @classmethod
    def from_groups(cls, groups: Mapping[str, np.ndarray], title: str = "the data") -> "Classes":
        """Make a set from each class's name and examples."""
        if not groups:
            raise MetajaxError(f"There are no classes in {title}. Use data with more classes.")
        counts = np.array([len(examples) for examples in groups.values()], np.int32)
        return cls(np.concatenate(list(groups.values())), counts, tuple(groups), title)

    @classmethod
    def from_labels(cls, x: ArrayLike, labels: ArrayLike) -> "Classes":
        """Make a set from examples and a label for each. A memory map stays on disk."""
        x, labels = np.asanyarray(x), np.asarray(labels)
        if labels.shape != x.shape[:1]:
            raise MetajaxError(
                f"There are {len(x)} examples but labels of shape {labels.shape}. "
                "Pass one label for each example."
            )
        names, counts = np.unique(labels, return_counts=True)
        order = np.argsort(labels, kind="stable")
        examples = OnDisk(x, order) if isinstance(x, np.memmap) else x[order]
        return cls(examples, counts.astype(np.int32), tuple(str(name) for name in names))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def starts(self) -> np.ndarray:
        """Where each class begins in `x`."""
        return (np.cumsum(self.counts) - self.counts).astype(np.int32)

    def groups(self) -> dict[str, np.ndarray]:
        """Each class's examples, by name."""
        return dict(zip(self.names, np.split(self.x, self.starts[1:]), strict=True))

    def select(self, names: Iterable[str], title: str) -> "Classes":
        """The named classes, in the order given."""
        if isinstance(self.x, OnDisk):
            rows = dataclasses.replace(self, x=self.x.rows).select(names, title)
            return dataclasses.replace(rows, x=dataclasses.replace(self.x, rows=rows.x))
        groups, names = self.groups(), list(names)
        missing = [name for name in names if name not in groups]
        if missing:
            raise MetajaxError(
                f"{title} needs the class {missing[0]!r}, which {self.title} lacks. "
                "Use a complete copy of the data."
            )
        chosen = Classes.from_groups({name: groups[name] for name in names}, title)
        if self.families is None:
            return chosen
        family_of = dict(zip(self.names, self.families, strict=True))
        return dataclasses.replace(chosen, families=tuple(map(family_of.__getitem__, chosen.names)))

    def with_rotations(self) -> "Classes":
        """Add each quarter turn of each class of square images as a class of its own."""
        x = np.concatenate([np.rot90(self.x, turns, axes=(1, 2)) for turns in range(4)])

        def turned(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(f"{name}/rot{90 * turns:03}" for turns in range(4) for name in names)

        families = self.families and turned(self.families)
        return Classes(x, np.tile(self.counts, 4), turned(self.names), self.title, families)
