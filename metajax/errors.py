"""The errors that metajax raises. Commands print them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class MetajaxError(ValueError):
    """Something that the user can correct. The message names the cause and the remedy."""


class Diverged(MetajaxError):
    """Training met a loss or a weight that is not finite."""


class TooManyWays(MetajaxError):
    """A task has more classes than the learner has outputs."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint at `step`."""

    def __init__(self, step: int, signal: int) -> None:
        super().__init__(f"Stopped at step {step}, with a checkpoint.")
        self.step, self.signal = step, signal


def unknown_name(kind: str, name: object, known: Iterable[str]) -> MetajaxError:
    """An error for a name that is not among `known`, which suggests the nearest."""
    known = sorted(known)
    typed = str(name).lower()
    completions = [other for other in known if typed and other.startswith(typed)]
    nearest = difflib.get_close_matches(typed, completions or known, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
    return MetajaxError(f"Unknown {kind} {name!r}. {remedy}")


def require_at_least(minimum: int, **counts: int) -> None:
    """Refuse any of the named counts that is below `minimum`."""
    for name, count in counts.items():
        if count < minimum:
            raise MetajaxError(f"{name} must be at least {minimum}, not {count}.")


def optional_module(name: str) -> Any:
    """Import one of the libraries that only pretrained encoders need."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MetajaxError(
            f"Pretrained encoders need {name.split('.')[0]}. "
            "In metajax's folder, run: pip install '.[pretrained]'"
        ) from error
