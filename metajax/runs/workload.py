"""What a workload is: a learner and its episodes, which need no files."""

import dataclasses
from typing import Any

import numpy as np
from flax import nnx

from metajax import data, models
from metajax.episode import Sampler
from metajax.errors import require_at_least
from metajax.learners.interface import Learner


@dataclasses.dataclass(frozen=True)
class Workload:
    """One update is the meta-gradient of `tasks` tasks, and an Adam step."""

    tasks: int = dataclasses.field(kw_only=True)

    def __post_init__(self) -> None:
        require_at_least(1, **{k: v for k, v in vars(self).items() if type(v) is int})

    def learner(self) -> Learner:
        raise NotImplementedError

    def sampler(self) -> Sampler:
        raise NotImplementedError

    def variants(self) -> dict[str, "Workload"]:
        """The workload as "exact", and the others that its cost is compared with."""
        if "gradient" not in vars(self):
            return {"exact": self}
        change: dict[str, Any] = {"gradient": "first-order"}
        return {"exact": self, "first-order": dataclasses.replace(self, **change)}


@dataclasses.dataclass(frozen=True)
class Episodic(Workload):
    """Episodes of random images."""

    image_size: int
    channels: int
    width: int
    ways: int
    shots: int
    queries: int

    def sampler(self) -> Sampler:
        shape = (self.image_size, self.image_size, self.channels)
        return noise_episodes(shape, self.ways, self.shots, self.queries)

    def conv4(self, outputs: int | None) -> nnx.Module:
        sizes = (self.channels, self.width, outputs, True, self.image_size)
        return models.Conv4(*sizes, rngs=nnx.Rngs(0))


def noise(*shape: int, below: int = 256) -> np.ndarray:
    """Random integers, which with the default `below` are bytes."""
    return np.random.default_rng(0).integers(
        0, below, shape, np.uint8 if below == 256 else np.int32
    )


def noise_episodes(
    shape: tuple[int, ...], ways: int, shots: int, queries: int, below: int = 256
) -> Sampler:
    labels = np.repeat(np.arange(4 * ways), 2 * (shots + queries))
    classes = data.Classes.from_labels(noise(len(labels), *shape, below=below), labels)
    return data.class_sampler(classes, ways, shots, queries)
