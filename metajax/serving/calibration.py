"""Turns scores into probabilities and familiarities that held-out examples bear out."""

from typing import Any, NamedTuple

import numpy as np

from metajax.serving.basis import Scores, Support

_MOST_KNOTS = 200
_LOG_SCALES = (-20.0, 8.0)


class Calibration(NamedTuple):
    """The scale of the logits, and points on the distribution of known inputs' closeness."""

    scale: np.ndarray
    closeness: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, held_out: Scores | None, y: np.ndarray, support: Support) -> "Calibration":
        """Fit held-out scores. Without any, logits keep their scale and familiarity is unknown."""
        if held_out is None:
            return cls(np.ones((), np.float32), *np.zeros((2, 0), np.float32))
        picks = np.unique(np.linspace(0, len(y) - 1, _MOST_KNOTS).astype(int))
        knots, shares = np.sort(held_out.closeness)[picks], (picks + 1) / (len(y) + 1)
        scale = best_scale(held_out.outputs, y)[0] * _gain(support)
        return cls(*(np.asarray(a, np.float32) for a in (scale, knots, shares)))

    def probabilities(self, logits: Any) -> Any:
        xp = logits.__array_namespace__()
        odds = xp.exp(self.scale * (logits - logits.max(-1, keepdims=True)))
        return odds / odds.sum(-1, keepdims=True)

    def familiarity(self, closeness: Any) -> Any:
        """The share of known classes' inputs that look stranger, or NaN if that is unknown."""
        xp = closeness.__array_namespace__()
        if not len(self.shares):
            return xp.full_like(closeness, np.nan)
        # A tail keeps the order of inputs that are stranger than every held-out one.
        beyond = xp.maximum(self.closeness[0] - closeness, 0) / (self.closeness.std() or 1)
        return xp.interp(closeness, self.closeness, self.shares) / (1 + beyond) ** 2


def _gain(support: Support) -> float:
    """How much surer the final classifier may be, as its classes have more examples than a fold's.

    An input's variance about the mean of k others is in proportion to 1 + 1/k.
    """
    y, folds = support.y[support.folds >= 0], support.folds[support.folds >= 0]
    whole = np.bincount(support.y)[y]
    _, places, held = np.unique([y, folds], axis=1, return_inverse=True, return_counts=True)
    return float(np.mean((1 + 1 / (whole - held[places])) / (1 + 1 / whole)))


def best_scale(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The factor on `logits` that gives the least cross-entropy, and each example's."""
    from scipy.optimize import minimize_scalar

    logits = logits.astype(float) - logits.max(1, keepdims=True)
    rivals = np.where(np.arange(logits.shape[1]) == y[:, None], -np.inf, logits).max(1)
    # As in Platt scaling, a few right answers do not prove that the next one is certain.
    doubt = 1 / (len(y) + 2)
    targets = (1 - doubt) * logits[np.arange(len(y)), y] + doubt * rivals

    def losses(log_scale: float) -> np.ndarray:
        scale = np.exp(log_scale)
        return np.log(np.exp(scale * logits).sum(1)) - scale * targets

    best = minimize_scalar(lambda s: losses(s).mean(), bounds=_LOG_SCALES, options={"xatol": 1e-3})
    return float(np.exp(best.x)), losses(best.x)
