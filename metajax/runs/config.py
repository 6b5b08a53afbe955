"""Reads configs, and applies changes from the command line."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from metajax.data import own_sets
from metajax.data.named import CATALOGUE_PREFIX, DRAWN, NAMES
from metajax.errors import MetajaxError, unknown_name
from metajax.runs.methods import resolve_learner
from metajax.runs.schema import Config, validated

_PACKAGE = Path(__file__).parent.parent
# A wheel has the configs inside the package, and a checkout has them beside it.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """The YAML file that `name` is, or that ships under that name."""
    path, shipped = Path(name), shipped_configs()
    if path.is_file():
        return path
    if name in shipped:
        return shipped[name]
    if path.suffix in (".yaml", ".yml"):
        raise MetajaxError(f"The config file {name} does not exist. Check its path.")
    raise unknown_name("config", name, shipped)


def read_config(path: Path, changes: Mapping[str, Any] | None = None) -> Config:
    """The config in `path`, with `changes` to its dotted keys and every default filled in."""
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise MetajaxError(f"{path} should hold sections such as data, learner and train.")
    values = {name: section for name, section in values.items() if section is not None}
    for key, value in (changes or {}).items():
        *parents, last = key.split(".")
        section = values
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = copy.deepcopy(value)
    config = validated(Config, values)
    # Drawn data needs no files, so a path takes its place.
    is_own = config.data.path is not None and config.data.name in DRAWN
    data = config.data.model_copy(update={"name": own_sets.NAME} if is_own else {})
    return config.model_copy(update={"data": data, "learner": resolve_learner(config.learner)})


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split KEY=VALUE, reading the value as YAML."""
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise MetajaxError(f"--set takes KEY=VALUE, such as train.tasks=16, not {setting!r}.")
    return key.strip(), _parse(value, f"The value in --set {setting}")


def task_changes(ways: int | None, shots: int | None) -> dict[str, Any]:
    """The changes that set one task for training and testing alike."""
    episodic = {"task.sights": None, "task.pairs": False, "task.captions": None}
    changes: dict[str, Any] = {} if shots is None else episodic
    for name, count in {"ways": ways, "shots": shots}.items():
        if count is not None:
            changes |= {f"task.{name}": count, f"task.train_{name}": None, "test.also": []}
    return changes


def scoring_changes(episodes: int | None, ways: int | None, shots: int | None) -> dict[str, Any]:
    """The changes for the options of a command that scores trained runs."""
    return task_changes(ways, shots) | ({} if episodes is None else {"test.episodes": episodes})


def data_changes(data: str | None) -> dict[str, Any]:
    """The changes for `--data`, which is a data set's name or else a path."""
    if data is None:
        return {}
    if data.startswith(CATALOGUE_PREFIX) or data in NAMES:
        return {"data.name": data}
    return {"data.path": str(Path(data).expanduser().resolve())}


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return flat


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently drop all but the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text, which nobody means.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse(text: str | bytes, title: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f" at line {mark.line + 1}" if mark else ""
        raise MetajaxError(f"{title} is not valid YAML{line}: {problem}. Correct it.") from error
