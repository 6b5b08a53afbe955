"""Reads ahead on background threads, with Grain."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

# Importing Grain takes longer than reading this many items.
_FEW = 4
_MOST_THREADS = 8


def prefetched(read: Callable[[Any], Any], items: Any, ahead: int = 32) -> Iterator[Any]:
    """`read(item)` for each of the sequence `items`, in order, with at most `ahead` waiting."""
    if len(items) <= _FEW:
        yield from map(read, items)
        return
    import grain

    threads = min(ahead, _MOST_THREADS, os.cpu_count() or 1)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=ahead)
    results = grain.MapDataset.range(len(items)).map(lambda index: read(items[index]))
    with contextlib.closing(iter(results.to_iter_dataset(options))) as iterator:
        yield from iterator
