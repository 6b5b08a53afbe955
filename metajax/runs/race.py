"""Times jobs in turns, so that a noisy machine slows them all alike.

Each job has a process of its own, which gives it its own threads and its own peak memory.
"""

import contextlib
import dataclasses
import multiprocessing
import signal
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

from metajax.errors import MetajaxError

Lap = Callable[[int], None]
Job = Callable[[Lap], None]

# The first lap compiles, and `fit` needs the second to size its calls.
_WARM_UP_LAPS = 2


@dataclasses.dataclass(frozen=True)
class Timing:
    """One job's figures.

    Attributes:
        laps: Seconds an update, in each timed lap.
        compile_seconds: The time to the end of the first update, less an update's usual time.
        peak_megabytes: Peak resident memory above that after imports.
    """

    laps: list[float]
    compile_seconds: float
    peak_megabytes: float

    @property
    def seconds(self) -> float:
        return statistics.median(self.laps)

    def times_slower_than(self, other: "Timing") -> float:
        """The median ratio of laps that ran side by side."""
        return statistics.median(a / b for a, b in zip(self.laps, other.laps, strict=True))


def race(jobs: Mapping[str, Job], laps: int = 5) -> dict[str, Timing]:
    """Time `jobs`, each of which works forever and calls `lap(updates)` every few seconds."""
    context = multiprocessing.get_context("spawn")
    pipes: dict[str, Any] = {}
    records: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}

    def run_lap(name: str) -> None:
        try:
            pipes[name].send(None)
            answer = pipes[name].recv()
        except (EOFError, ConnectionError) as error:
            raise MetajaxError(
                f"The process for {name} died. If it ran out of memory, try a smaller shape."
            ) from error
        if isinstance(answer, MetajaxError):
            raise answer
        records[name].append(answer)

    with contextlib.ExitStack() as stack:
        for name, job in jobs.items():
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(job, theirs))
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            for _ in range(_WARM_UP_LAPS):
                run_lap(name)
        for _ in range(laps):
            for name in jobs:
                run_lap(name)

    timings = {}
    for name, record in records.items():
        timed = [seconds for seconds, _ in record[_WARM_UP_LAPS:]]
        timings[name] = Timing(
            timed, max(0, record[0][0] - statistics.median(timed)), record[-1][1]
        )
    return timings


def _serve(job: Job, pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    after_imports = psutil.Process().memory_info().rss
    pipe.recv()
    started = time.perf_counter()

    def lap(updates: int) -> None:
        nonlocal started
        seconds = (time.perf_counter() - started) / updates
        pipe.send((seconds, (_peak_resident_bytes() - after_imports) / 1e6))
        pipe.recv()
        started = time.perf_counter()

    try:
        job(lap)
    except MetajaxError as error:
        pipe.send(error)


def _peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":
        # getrusage would count the parent's peak too.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
