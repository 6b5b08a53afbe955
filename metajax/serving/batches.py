"""Runs a compiled function over any number of rows, in a few fixed shapes."""

from collections.abc import Callable

import jax
import numpy as np

from metajax.data.columns import are_pixels
from metajax.data.packing import lengths_of, row_length

_VALUES_A_BATCH, _TOKENS_A_BATCH = 2**17, 1024
_FEWEST_ROWS, _MOST_ROWS = 4, 256
_SHORTEST_TEXT = 16


def as_inputs(rows: jax.Array) -> jax.Array:
    """Preprocessed rows as a model takes them."""
    return rows.astype(np.float32) / 255 if are_pixels(rows) else rows


def trimmed(tokens: np.ndarray) -> np.ndarray:
    """Rows of tokens, cut to the power of two that holds the longest."""
    return tokens[:, : row_length(lengths_of(tokens).max(), _SHORTEST_TEXT)]


def in_batches(f: Callable[[np.ndarray], jax.Array], rows: np.ndarray) -> np.ndarray:
    """`f(rows)`, for an `f` that answers each row alone. Texts go with others of their length."""
    is_text = rows.dtype.kind == "i"
    order = np.argsort(-lengths_of(rows), kind="stable") if is_text else np.arange(len(rows))
    parts, done = [], 0
    while done < len(rows):
        first = trimmed(rows[order[done], None]) if is_text else rows[:1]
        budget = _TOKENS_A_BATCH if is_text else _VALUES_A_BATCH
        size = 1 if len(rows) <= 2 else min(max(budget // first.size, _FEWEST_ROWS), _MOST_ROWS)
        picks = order[done : done + size]
        results = f(rows[np.resize(picks, size), : first.shape[1]])
        parts.append(np.asarray(results)[: len(picks)])
        done += size
    return np.concatenate(parts)[np.argsort(order)]
