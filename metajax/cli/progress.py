"""Progress: a bar on a terminal, and occasional lines anywhere else."""

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_A_LINE = 30


@contextlib.contextmanager
def showing_progress(
    first: int, steps: int, tasks: int
) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yield a callback for `fit` that shows the step, the rate, the time left and the metrics."""
    bar = _bar()
    row = bar.add_task("compiling", total=steps, completed=first)
    origin: tuple[int, float] | None = None
    printed_at = -math.inf

    def show(step: int, metrics: dict[str, float]) -> None:
        nonlocal origin, printed_at
        now, parts = time.monotonic(), [f"step {step}/{steps}"]
        # The rate counts from the first callback, which leaves out compiling.
        origin = origin or (step, now)
        if step > origin[0]:
            rate = (step - origin[0]) / (now - origin[1])
            left = datetime.timedelta(seconds=round((steps - step) / rate))
            parts += [f"{rate * tasks:,.1f} tasks/s", f"{left} left"]
        main = next(name for name in ("accuracy", "wrong_bits", "loss") if name in metrics)
        parts.append(f"{main} {metrics[main]:.4g}")
        bar.update(row, completed=step, description="  ".join(parts))

        validation = metrics.get(f"validation_{main}")
        if validation is not None:
            parts.append(f"validation {validation:.4g}")
        if validation is not None or (bar.disable and now - printed_at > _SECONDS_A_LINE):
            bar.console.print("  ".join(parts))
            printed_at = now

    with contextlib.nullcontext() if bar.disable else bar:
        yield show


@contextlib.contextmanager
def counting(is_wanted: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback that shows what is being done, how much is done and how much there is."""
    bar, printed_at = _bar(is_wanted), time.monotonic()
    row = bar.add_task("starting", total=None)

    def show(title: str, done: int, total: int) -> None:
        nonlocal printed_at
        text = f"{title}: {done:,} of {total:,}"
        if not bar.disable:
            bar.update(row, completed=done, total=total, description=text)
        elif is_wanted and time.monotonic() - printed_at > _SECONDS_A_LINE:
            bar.console.print(text)
            printed_at = time.monotonic()

    with contextlib.nullcontext() if bar.disable else bar:
        yield show


def _bar(is_wanted: bool = True) -> Progress:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (BarColumn(20), TextColumn("{task.description}", markup=False))
    is_shown = is_wanted and console.is_terminal
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not is_shown
    )
