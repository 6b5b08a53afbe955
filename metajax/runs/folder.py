"""A run's folder: its config, versions, metrics and result."""

import contextlib
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import yaml

import metajax
from metajax.data.named import DESCRIBED
from metajax.errors import MetajaxError
from metajax.runs.config import flatten, read_config
from metajax.runs.schema import Config, Task
from metajax.runs.signature import Signature
from metajax.storage import require_readable, write_text
from metajax.training.checkpoints import latest_step, require_storable
from metajax.training.evaluate import Report, interval

FORMAT = 1
# Changing any other key would make a resumed run a mixture of two experiments.
_MAY_CHANGE = ("data.path", "train.steps", "train.checkpoint_seconds", "train.plan", "test.")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tensorflow-datasets", "numpy")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._config, self._metrics = path / "config.yaml", path / "metrics.jsonl"
        self._versions = path / "versions.json"
        self._signature = path / "signature.json"

    def exists(self) -> bool:
        return self._versions.is_file() and self._config.is_file()

    def signature(self) -> Signature:
        try:
            return Signature.from_record(json.loads(self._signature.read_bytes()))
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise MetajaxError(
                f"{self._signature} is missing or damaged. Run the training command again."
            ) from error

    def config(self, changes: Mapping[str, Any] | None = None) -> Config:
        """The config that the run was trained with."""
        if not self.exists():
            raise MetajaxError(f"{self.path} is not a run. Pass a folder that training wrote.")
        try:
            stored = json.loads(self._versions.read_bytes())["format"]
        except (ValueError, KeyError) as error:
            raise MetajaxError(f"{self._versions} is damaged. Restore it from a copy.") from error
        require_readable(self.path, stored, FORMAT)
        return read_config(self._config, changes)

    @contextlib.contextmanager
    def training(self, config: Config, signature: Signature) -> Iterator[int]:
        """Hold the folder for training under `config`, and yield the step to go on from."""
        require_storable(self.path)
        is_used = self.path.is_file() or any(self.path.glob("[!.]*"))
        if is_used and not self._versions.is_file():
            raise MetajaxError(f"{self.path} holds other files. Choose a new folder with --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise MetajaxError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from error
        with lock:
            step = latest_step(self.path)
            if step is None:
                write_text(self._versions, to_json(_versions(), indent=2))
            else:
                self._require_resumable(config, signature, step)
            write_text(self._signature, json.dumps(signature.record()))
            write_text(self._config, yaml.safe_dump(config.model_dump(), sort_keys=False))
            # A killed run logged steps after its last checkpoint, which are about to run again.
            kept = [row for row in self.metrics() if row["step"] <= (step or 0)]
            write_text(self._metrics, "".join(map(to_json, kept)))
            yield step or 0

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(to_json({"step": step, **metrics}))

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows, less a last one that a kill cut short."""
        text = self._metrics.read_text(encoding="utf-8") if self._metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1] if line.strip()]

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_text(self.path / "result.json", to_json({"format": FORMAT, **result}, indent=2))

    def _require_resumable(self, config: Config, signature: Signature, step: int) -> None:
        before, now = flatten(self.config().model_dump()), flatten(config.model_dump())
        changed = [
            f"{key} was {before.get(key)}, and is now {now.get(key)}"
            for key in before | now
            if before.get(key) != now.get(key) and not key.startswith(_MAY_CHANGE)
        ]
        if not changed and self._signature.is_file() and self.signature().differs(signature):
            changed.append("its data or its pretrained encoder has changed")
        if config.train.steps < step:
            changed.append(f"it has trained {step} steps, more than {config.train.steps}")
        if changed:
            raise MetajaxError(
                f"{self.path} holds a different run: {'; '.join(changed)}. "
                "Undo the change to resume it, or start a new run with --out."
            )


def describe(reports: Mapping[str, Report], config: Config, step: int) -> dict[str, Any]:
    """The reports of a config's tested tasks as the fields of `result.json`."""
    scores = {
        f"{name}_{label}" if label else name: values
        for label, report in reports.items()
        for name, values in report.scores.items()
    }
    main = reports[""]
    tasks = {
        name: {
            f"{report.metric}{label and '_'}{label}": report.tasks[name].value
            for label, report in reports.items()
        }
        for name in main.tasks
    }
    return {
        "metric": main.metric,
        "value": main.value,
        "ci95": main.ci95,
        "episodes": main.episodes,
        "protocol": main.protocol,
        **describe_task(config.data.name, config.task, main),
        "step": step,
        "metrics": {name: float(values.mean()) for name, values in scores.items()},
        "intervals": {name: interval(values) for name, values in scores.items()},
        **({"tasks": tasks} if main.tasks else {}),
    }


def describe_task(data: str, task: Task, report: Report) -> dict[str, Any]:
    """The sizes that the episodes of `task` have on the data set `data`."""
    if data == "copy":
        return {"data": data, "length": task.length}
    if data == "navigation":
        return {"data": data}
    if task.captions:
        return {"data": data, "captions": task.captions}
    if task.pairs:
        return {"data": data, "pairs": 2 * task.ways * (task.queries or task.shots)}
    if data in DESCRIBED:
        return {"data": data, "ways": task.ways, "shots": 0}
    ways = None if report.tasks or "mse" in report.scores else task.ways
    if task.sights:
        return {"data": data, "ways": ways, "sights": task.sights}
    return {"data": data, "ways": ways, "shots": task.shots, "queries": task.queries or task.shots}


def to_json(values: Mapping[str, Any], indent: int | None = None) -> str:
    """Strict JSON, which has null where a number is not finite."""
    finite = jax.tree.map(
        lambda v: None if isinstance(v, float) and not math.isfinite(v) else v, dict(values)
    )
    return json.dumps({key: finite[key] for key in values}, indent=indent) + "\n"


def _versions() -> dict[str, Any]:
    return {
        "format": FORMAT,
        "metajax": metajax.__version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.local_devices()],
    }
