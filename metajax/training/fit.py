"""The one training loop."""

import dataclasses
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import optax

from metajax.episode import Sampler, strongly_typed
from metajax.errors import Diverged, Interrupted, MetajaxError, require_at_least
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.training.checkpoints import Checkpoints, latest_step
from metajax.training.embedded import ahead_of_training
from metajax.training.evaluate import Report, evaluator
from metajax.training.plan import PlanChoice
from metajax.training.signals import deferred_stop
from metajax.training.updates import TrainState, Updater

_LOWER_IS_BETTER = ("loss", "mse", "wrong_bits")


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of `fit`.

    Attributes:
        params: The parameters that validated best, or the last ones without validation.
        last_params: The parameters after the last update.
        best_step: The step that `params` comes from.
        history: The step and metrics of each callback since `fit` was called.
        train_seconds: Time in training, compiling and validation, summed over resumptions.
    """

    params: Params
    last_params: Params
    best_step: int
    history: list[dict[str, float]]
    train_seconds: float


@dataclasses.dataclass
class _Progress:
    """All that a checkpoint holds."""

    state: TrainState
    best: Params
    step: int = 0
    best_step: int = 0
    best_merit: float | None = None
    seconds: float = 0.0

    def consider(self, report: Report | None) -> None:
        """Make the current parameters the best, if they validate best or nothing validates."""
        merit = None
        if report is not None:
            merit = -report.value if report.metric in _LOWER_IS_BETTER else report.value
            if not math.isfinite(merit) or (
                self.best_merit is not None and merit < self.best_merit
            ):
                return
        self.best, self.best_step, self.best_merit = self.state.params, self.step, merit

    def save(self, checkpoints: Checkpoints, settings: dict[str, Any]) -> None:
        record = dict(vars(self))
        arrays = {name: record.pop(name) for name in ("state", "best")}
        checkpoints.save(self.step, arrays, {"progress": record, "settings": settings})

    def resumed(self, checkpoints: Checkpoints, settings: dict[str, Any]) -> "_Progress":
        arrays, record = checkpoints.restore({"state": self.state, "best": self.best})
        for name, value in settings.items():
            if record["settings"][name] != value:
                raise MetajaxError(
                    f"The checkpoint was trained with {name}={record['settings'][name]}, not "
                    f"{value}. Resume with the original value, or train into a new directory."
                )
        return _Progress(**arrays, **record["progress"])


def fit(
    learner: Learner,
    sampler: Sampler,
    optimizer: optax.GradientTransformation,
    steps: int,
    tasks: int = 1,
    key: jax.Array | None = None,
    *,
    params: Params | None = None,
    validate: Sampler | None = None,
    validate_every: int | None = None,
    validate_episodes: int = 600,
    directory: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30.0,
    callback: Callable[[int, dict[str, float]], object] | None = None,
    plan: PlanChoice = "auto",
) -> Result:
    """Meta-train `learner` for `steps` updates, each on `tasks` episodes from `sampler`.

    Args:
        key: The source of all randomness, by default `jax.random.key(0)`.
        params: The parameters to start from, by default `learner.init`'s.
        validate: A sampler of validation episodes. The same `validate_episodes` of them are
            scored every `validate_every` steps (by default a tenth of the run) and at the end.
            The best has the highest main metric, or the lowest "loss", "mse" or "wrong_bits".
        directory: Where to write a checkpoint every `checkpoint_seconds`. If it has one,
            training resumes from it and ends with the same weights as an unbroken run.
        callback: Gets the step and the mean metrics since its last call, every few seconds.
            Validation adds its metrics with the prefix "validation_".
        plan: How to batch tasks: "auto", "vmap", "sequential" or a `Plan`.

    Raises:
        Diverged: The loss or a weight stopped being finite.
        Interrupted: With a `directory`, Ctrl-C or SIGTERM came and a checkpoint was written.
    """
    validate_every = max(1, steps // 10) if validate_every is None else validate_every
    require_at_least(0, steps=steps)
    require_at_least(1, validate_every=validate_every)
    key = jax.random.key(0) if key is None else key
    init_key, train_key, validation_key = jax.random.split(key, 3)
    params = strongly_typed(learner.init(init_key) if params is None else params)
    progress = _Progress(TrainState(params, optimizer.init(params.weights)), best=params)

    settings = {"tasks": tasks, "key": jax.random.key_data(key).tolist()}
    checkpoints = None if directory is None else Checkpoints(Path(directory))
    if checkpoints and checkpoints.latest_step is not None:
        progress = progress.resumed(checkpoints, settings)
    if progress.step > steps:
        raise MetajaxError(
            f"{directory} has already trained for {progress.step} steps, more than {steps}. "
            "Ask for at least that many, or train into a new directory."
        )

    origin = time.monotonic() - progress.seconds
    advance = Updater(
        *ahead_of_training(learner, sampler, params, steps * tasks),
        optimizer,
        params,
        tasks,
        train_key,
        plan,
    )
    validation = None
    if validate is not None:
        validation = evaluator(learner, params, validate, validate_episodes, validation_key, plan)
    history, saved_at = [], time.monotonic()

    with deferred_stop(checkpoints is not None) as signals:
        while progress.step < steps:
            limit = steps
            if validation:
                limit = min(steps, (progress.step // validate_every + 1) * validate_every)
            state, step, metrics, is_finite = advance(progress.state, progress.step, limit)
            if not is_finite:
                if checkpoints and checkpoints.latest_step is None:
                    progress.save(checkpoints, settings)
                raise _divergence(progress.step, step, checkpoints)

            progress.state, progress.step = state, step
            if validation and step == limit:
                report = validation(state.params)
                metrics |= {f"validation_{name}": mean for name, mean in report.metrics.items()}
                progress.consider(report)
            elif progress.best_merit is None or not validation:
                progress.consider(None)
            progress.seconds = time.monotonic() - origin
            history.append({"step": step, **metrics})
            if callback:
                callback(step, metrics)

            stop_signal = signals[0] if signals else None
            is_due = time.monotonic() - saved_at >= checkpoint_seconds
            if checkpoints and (is_due or stop_signal or step == steps):
                progress.save(checkpoints, settings)
                saved_at = time.monotonic()
            if stop_signal:
                raise Interrupted(step, stop_signal)

    last = progress.state.params
    return Result(progress.best, last, progress.best_step, history, progress.seconds)


def load_best(directory: Path, like: Params) -> tuple[Params, int]:
    """The best parameters in `directory`'s newest checkpoint, and the step they come from."""
    if latest_step(directory) is None:
        raise MetajaxError(f"{directory} has no checkpoint yet. Train it first.")
    arrays, record = Checkpoints(directory, read_only=True).restore({"best": like})
    return arrays["best"], record["progress"]["best_step"]


def _divergence(start: int, stop: int, checkpoints: Checkpoints | None) -> Diverged:
    kept = (
        f" The last good checkpoint, at step {checkpoints.latest_step}, is kept."
        if checkpoints
        else ""
    )
    return Diverged(
        f"Training diverged between steps {start} and {stop}: the loss or a weight is not finite."
        f"{kept} Lower the outer or inner learning rate, clip gradients, or check the data for NaN."
    )
