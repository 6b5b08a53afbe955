"""Lets training reach a checkpoint before Ctrl-C or SIGTERM stops it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferred_stop(is_wanted: bool) -> Iterator[list[int]]:
    """Note the first SIGINT or SIGTERM in the yielded list. A second one acts as usual."""
    received: list[int] = []
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(number)
        restore()

    # Only the main thread may set handlers.
    if is_wanted and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
