"""Checkpoints, written atomically by Orbax as named arrays beside a JSON record."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metajax.episode import PyTree, named_leaves
from metajax.errors import MetajaxError
from metajax.storage import require_readable

FORMAT = 1


class Checkpoints:
    """The two newest checkpoints of the run in `directory`."""

    def __init__(self, directory: Path, *, read_only: bool = False) -> None:
        import orbax.checkpoint as orbax

        self._args = orbax.args
        self._path = directory.resolve() / "checkpoints"
        require_storable(directory)
        if read_only:
            options = orbax.CheckpointManagerOptions(read_only=True, create=False)
        else:
            self._path.mkdir(parents=True, exist_ok=True)
            # A killed run may have left half a checkpoint under a temporary name.
            options = orbax.CheckpointManagerOptions(
                max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
            )
        self._manager = orbax.CheckpointManager(self._path, options=options)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, tree: PyTree, record: dict[str, Any]) -> None:
        """Store `tree` and the JSON values of `record`, unless this step is stored already."""
        if step == self.latest_step:
            return
        arrays = {name: np.asarray(a) for name, a in named_leaves(tree).items()}
        record = {"format": FORMAT, "arrays": _describe(arrays), **record}
        # Orbax refuses empty arrays; the record has all there is to know of them.
        stored = {name: a for name, a in arrays.items() if a.size}
        items = {"arrays": self._args.StandardSave(stored), "record": self._args.JsonSave(record)}
        self._manager.save(step, args=self._args.Composite(**items), force=True)

    def restore(self, like: dict[str, PyTree]) -> tuple[dict[str, PyTree], dict[str, Any]]:
        """Load the entries of `like` from the newest checkpoint, and its record."""
        record = self._load(record=self._args.JsonRestore())["record"]
        require_readable(self._path, record["format"], FORMAT)
        expected = named_leaves(like)
        found = {
            name: text for name, text in record["arrays"].items() if name.split(".")[0] in like
        }
        self._require_same(found, _describe(expected))
        arrays = self._load(arrays=self._args.StandardRestore())["arrays"]
        leaves = [jnp.asarray(arrays[name]) if a.size else a for name, a in expected.items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), record

    def _load(self, **items: Any) -> Any:
        try:
            return self._manager.restore(self.latest_step, args=self._args.Composite(**items))
        except (OSError, ValueError, KeyError, json.JSONDecodeError) as error:
            raise MetajaxError(
                f"The checkpoint {self._path / str(self.latest_step)} is damaged "
                f"({type(error).__name__}). Move it away to go on from the one before it."
            ) from error

    def _require_same(self, found: dict[str, str], expected: dict[str, str]) -> None:
        for name in [*expected, *found]:
            if found.get(name) != expected.get(name):
                raise MetajaxError(
                    f"{self._path} holds another model or optimiser: {name} is "
                    f"{found.get(name, 'absent')} there and {expected.get(name, 'absent')} here. "
                    "Resume with the original one, or train into a new directory."
                )


def require_storable(directory: Path) -> None:
    """Refuse a path that Orbax would read as a pattern or as another path, and lose arrays to."""
    path = directory.resolve()
    if any(mark in part for mark in "[\\" for part in path.parts[1:]):
        raise MetajaxError(
            f"Checkpoints cannot be kept in {path}, as it has a [ or a backslash in a name. "
            "Use a folder whose path has neither."
        )


def latest_step(directory: Path) -> int | None:
    """The step of the newest whole checkpoint in `directory`, if it has any."""
    exists = (directory / "checkpoints").is_dir()
    return Checkpoints(directory, read_only=True).latest_step if exists else None


def _describe(arrays: dict[str, Any]) -> dict[str, str]:
    return {name: f"{a.dtype}{list(a.shape)}" for name, a in arrays.items()}
