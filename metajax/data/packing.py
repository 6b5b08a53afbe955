"""Fits texts of any lengths into batches of a few fixed shapes, with little padding."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from metajax.models.bert import PADDING

_SHORTEST_ROW, _FEW_TOKENS, _MANY_TOKENS = 32, 128, 1024
_TOKENS_A_TEXT = 4


class Packed(NamedTuple):
    """Texts that share rows, as `Bert.begin` takes them. `texts` says which they are, or -1."""

    tokens: np.ndarray
    places: np.ndarray
    owners: np.ndarray
    texts: np.ndarray


def lengths_of(tokens: np.ndarray) -> np.ndarray:
    return np.sum(tokens != PADDING, 1)


def row_length(longest: int, shortest: int = _SHORTEST_ROW) -> int:
    """The power of two that holds `longest` tokens."""
    return max(shortest, 1 << int(longest - 1).bit_length())


def with_width(tokens: np.ndarray, width: int) -> np.ndarray:
    """Rows of tokens, cut or padded to `width`."""
    extra = max(0, width - tokens.shape[1])
    return np.pad(tokens[:, :width], ((0, 0), (0, extra)), constant_values=PADDING)


def packed(tokens: np.ndarray) -> Iterator[Packed]:
    """Fill each row with the longest texts that still fit."""
    sizes = lengths_of(tokens)
    left = np.argsort(sizes, kind="stable").tolist()
    lengths = sizes[left].tolist()
    while left:
        tokens_left = sum(lengths[:_MANY_TOKENS])
        size = _FEW_TOKENS if tokens_left <= 2 * _FEW_TOKENS else _MANY_TOKENS
        size = _SHORTEST_ROW if tokens_left <= _SHORTEST_ROW else size
        batch = _Filling(size, row_length(lengths[-1]))
        while fitting := bisect.bisect(lengths, batch.room()):
            text = left.pop(fitting - 1)
            batch.add(text, tokens[text, : lengths.pop(fitting - 1)])
        yield batch.arrays


def packed_in_order(tokens: np.ndarray, order: Iterable[int], size: int) -> Iterator[Packed]:
    """Batches of one shape and about `size` tokens, which take the texts as `order` lists them."""
    lengths = lengths_of(tokens)
    batch = _Filling(size, length := row_length(lengths.max()))
    for text in order:
        if lengths[text] > batch.room():
            yield batch.arrays
            batch = _Filling(size, length)
        batch.add(text, tokens[text, : lengths[text]])
    yield batch.arrays


class _Filling:
    def __init__(self, size: int, length: int) -> None:
        shape = (max(1, size // length), length)
        grids = (np.full(shape, fill, np.int32) for fill in (PADDING, 0, PADDING))
        texts = np.full(shape[0] * length // _TOKENS_A_TEXT, -1, np.int32)
        self.arrays = Packed._make((*grids, texts))
        self._free, self._count = [length] * shape[0], 0

    def room(self) -> int:
        """The longest text that fits, or -1 if none does."""
        return max(self._free) if self._count < len(self.arrays.texts) else -1

    def add(self, text: int, tokens: np.ndarray) -> None:
        row = next(row for row, free in enumerate(self._free) if free >= len(tokens))
        start = self.arrays.tokens.shape[1] - self._free[row]
        span = np.s_[row, start : start + len(tokens)]
        self.arrays.tokens[span], self.arrays.places[span] = tokens, range(len(tokens))
        self.arrays.owners[span], self.arrays.texts[self._count] = self._count, text
        self._free[row] -= len(tokens)
        self._count += 1
