"""The default head: class means, compared after damping the directions in which a class varies.

This is linear discriminant analysis with a shrunken covariance. It is fitted in NumPy, so any
number of classes and examples costs no compiling.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from metajax.data.columns import moments
from metajax.serving.basis import ANY_ARRAY, Fitted, Scores, Support
from metajax.serving.calibration import best_scale
from metajax.serving.folds import cross_validated

# The identity's share of the covariance. The first suits most embeddings.
_SHRINKAGES = (0.75, 0.95, 0.4, 0.1, 0.01)
# About what calibration chooses for cosines, where there are examples to calibrate on.
_COSINE_SCALE = 10.0


class Discriminant(NamedTuple):
    """A classifier of embeddings.

    Attributes:
        by_direction: Whether embeddings count by their direction alone, and compare by cosine.
        centre: With `spread`, what standardises an embedding.
        axes: The directions in which examples vary within a class, a row each.
        damping: How much of each to take away.
        prototypes: Each class's mean, after damping.
        means: Each class's mean, before it.
    """

    by_direction: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    axes: np.ndarray
    damping: np.ndarray
    prototypes: np.ndarray
    means: np.ndarray

    def __call__(self, x: Any) -> Scores:
        """Score embeddings, which may be NumPy's or JAX's."""
        z = ((_unit(x) if self.by_direction else x) - self.centre) / self.spread
        damped, closeness = (
            z - (z @ self.axes.T * self.damping) @ self.axes,
            _nearness(z, self.means),
        )
        if self.by_direction:
            return Scores(_COSINE_SCALE * _unit(damped) @ self.prototypes.T, closeness.max(1))
        return Scores(_nearness(damped, self.prototypes), closeness.max(1))


ANY_DISCRIMINANT = Discriminant(*[ANY_ARRAY] * len(Discriminant._fields))
# Gives the embeddings and the classes to learn from, and the held-out embeddings.
Split = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def candidates(x: np.ndarray, y: np.ndarray, by_direction: bool) -> list[Discriminant]:
    """A discriminant for each shrinkage."""
    x = _unit(x.astype(float)) if by_direction else x.astype(float)
    centre, deviation = map(np.array, moments(x))
    spread = np.ones_like(centre) if by_direction else deviation
    z = (x - centre) / spread
    means = class_means(z, y)
    _, sizes, axes = np.linalg.svd(np.linalg.qr(z - means[y], mode="r"), full_matrices=False)
    variances = sizes**2 * z.shape[1] / max(np.sum(sizes**2), 1e-12)
    along = z @ axes.T

    def shrunk(share: float) -> Discriminant:
        damping = 1 - (1 + variances * (1 - share) / share) ** -0.5
        damped = z - along * damping @ axes
        centres = _unit(class_means(_unit(damped), y)) if by_direction else class_means(damped, y)
        arrays = (centre, spread, axes, damping, centres, means)
        return Discriminant(np.array(by_direction), *(a.astype(np.float32) for a in arrays))

    return list(map(shrunk, _SHRINKAGES))


def best_candidate(split: Split, support: Support, by_direction: bool) -> tuple[int, Scores | None]:
    """Which of the `candidates` does best on held-out examples, and its scores there."""

    def score(is_held_out: np.ndarray) -> list[Scores]:
        x, y, held_out = split(is_held_out)
        return [head(held_out) for head in candidates(x, y, by_direction)]

    scores, y = cross_validated(score, support.folds), support.y[support.folds >= 0]
    if scores is None:
        return 0, None
    losses = np.array([best_scale(each.outputs, y)[1] for each in scores])
    # A few examples favour some candidate by chance, so the first one yields only to a clear win.
    gains = losses[0] - losses
    best = int(np.argmax(gains.mean(1) - 2 * gains.std(1) / np.sqrt(len(y))))
    return best, scores[best]


def fit_discriminant(
    support: Support,
    by_direction: bool,
    extended: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]] = lambda *xy: xy,
) -> Fitted:
    """Fit embeddings. `extended(x, y)` may add examples to those that are learned from."""
    x, y = support.rows, support.y
    best, scores = best_candidate(
        lambda out: (*extended(x[~out], y[~out]), x[out]), support, by_direction
    )
    return Fitted(candidates(*extended(x, y), by_direction)[best], scores, y[support.folds >= 0])


def class_means(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(y, kind="stable"), np.bincount(y)
    return np.add.reduceat(x[order], np.cumsum(counts) - counts) / counts[:, None]


def cosines(x: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _unit(x) @ _unit(others).T


def _unit(x: Any) -> Any:
    return x / ((x * x).sum(-1, keepdims=True) + 1e-30) ** 0.5


def _nearness(x: Any, centres: np.ndarray) -> Any:
    return 2 * x @ centres.T - (x * x).sum(1, keepdims=True) - (centres * centres).sum(1)
