"""Cross-validation on a support set."""

from collections.abc import Callable

import jax
import numpy as np

from metajax.episode import PyTree

_FOLDS, _MOST_HELD_OUT = 5, 5000
# Inputs that differ by less than this share of their spread are copies of one another.
_SAME = 1e-6


def arranged(rows: np.ndarray, classes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """An order for the examples that ignores the order they came in, and then each one's fold.

    Copies share a fold, so none is tested on itself. A class's only example has no fold, or -1.
    """
    rng = np.random.RandomState(seed)
    direction = rng.standard_normal(rows[0].size)
    marks = np.array([row.ravel() @ direction for row in rows])
    order = np.lexsort((marks, classes))
    is_new = np.diff(marks[order], prepend=-np.inf) > _SAME * np.ptp(marks)
    is_new |= np.diff(classes[order], prepend=-1) > 0
    owners = classes[order][is_new]
    counts, draws = np.bincount(owners), rng.permutation(len(owners))
    ranks = np.argsort(np.lexsort((draws, owners))) - np.searchsorted(owners, owners)
    folds = np.where((counts[owners] > 1) & (draws < _MOST_HELD_OUT), ranks % _FOLDS, -1)
    return order, folds[np.cumsum(is_new) - 1]


def cross_validated(score: Callable[[np.ndarray], PyTree], folds: np.ndarray) -> PyTree:
    """Join `score(is_held_out)` over the folds, in the examples' order. None if there are none."""
    is_scored = folds >= 0
    parts = [score(folds == fold) for fold in np.unique(folds[is_scored])]
    order = np.argsort(np.argsort(folds[is_scored], kind="stable"))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts) if parts else None
