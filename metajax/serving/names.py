"""A class's name as one more example of it, where the names mean something."""

import math

import numpy as np

from metajax.serving.discriminant import class_means, cosines

_NEAREST_SHARE = 0.1


def telling_classes(named: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The classes whose names, embedded as `named`, lie near their own examples `x`.

    A code such as s12 does so only by chance, so unless most names pass, none is used.
    """
    likeness = cosines(named, class_means(x, y))
    rivals = np.sum(likeness > likeness.diagonal()[:, None], 1)
    is_near = rivals < math.ceil(_NEAREST_SHARE * len(named))
    return np.flatnonzero(is_near & (is_near.mean() > 0.5))
