"""Data sets by name."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp

from metajax.data import ready, sources, splits
from metajax.data.augment import Augmentation
from metajax.data.classes import Classes
from metajax.data.samplers import FixedEpisodes, class_sampler, episode_of
from metajax.data.streams import Copies
from metajax.data.synthetic import Glyphs, Sinusoids
from metajax.episode import Sampler
from metajax.errors import MetajaxError, unknown_name

CATALOGUE_PREFIX = "tfds:"
SPLITS = ("train", "validation", "test")

_Benchmark = tuple[sources.Source, Callable[[Sequence[str]], splits.Splits], int]
_BENCHMARKS: dict[str, _Benchmark] = {
    "omniglot": (sources.OMNIGLOT, splits.vinyals, 28),
    "omniglot-random": (sources.OMNIGLOT, splits.random_characters, 28),
    "omniglot-lake": (sources.OMNIGLOT, splits.lake, 28),
    "cifar-fs": (sources.CIFAR100, splits.cifar_fs, 32),
    "fc100": (sources.CIFAR100, splits.fc100, 32),
    "mini-imagenet": (sources.MINI_IMAGENET, splits.ravi, 84),
}
_DRAWN = ("sinusoid", "glyphs", "copy")
NAMES = (*_DRAWN, *_BENCHMARKS)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A source of episodes, in three splits that share no class.

    Attributes:
        name: The name that it was loaded by.
        shape: The shape of one input.
        classes: The classes of each split. Data that is drawn afresh has none.
        test_episodes: The protocol's own test episodes, where it fixes them.
    """

    name: str
    shape: tuple[int, ...]
    classes: dict[str, Classes] = dataclasses.field(default_factory=dict)
    test_episodes: FixedEpisodes | None = None

    @property
    def is_regression(self) -> bool:
        return self.name == "sinusoid"

    def sampler(
        self,
        split: str,
        ways: int = 5,
        shots: int = 1,
        queries: int | None = None,
        augment: Augmentation | None = None,
        *,
        families: int | None = None,
        length: int = 20,
    ) -> Sampler:
        """Episodes of "train", "validation" or "test". `queries` defaults to `shots`.

        `families` draws the classes from that many of Omniglot's alphabets. `length` is for the
        copy task, which trains on all lengths up to it.
        """
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        queries = shots if queries is None else queries
        if self.is_regression:
            return Sinusoids(shots, queries)
        if self.name == "copy":
            return Copies(length, 1 if split == "train" else None)
        if not self.classes:
            if families is not None:
                raise MetajaxError(f"The classes of {self.name} have no families. Ask for none.")
            return Glyphs(ways, shots, queries, self.shape[0], augment)
        if split != "test" or self.test_episodes is None:
            return class_sampler(self.classes[split], ways, shots, queries, augment, families)
        if (ways, shots, queries) != (20, 1, 1):
            raise MetajaxError(
                "Lake's test runs are fixed at 20 ways, 1 shot and 1 query a class. "
                "Ask for those, or use the data set 'omniglot'."
            )
        return self.test_episodes


def load(
    name: str, path: str | os.PathLike[str] | None = None, image_size: int | None = None
) -> Dataset:
    """Load a named data set, or "tfds:NAME" from the TFDS catalogue.

    Files are sought in `path`, then in `METAJAX_DATA`, and only then downloaded. `image_size`
    defaults to the benchmark's usual one.
    """
    folder = None if path is None else Path(path).expanduser()
    if name in _DRAWN:
        if folder is not None:
            raise MetajaxError(
                f"The data set {name!r} reads no files, so it has no use for {folder}. "
                "Name a config or a data set that does, such as maml-omniglot-5w1s."
            )
        side = image_size or 28
        return Dataset(
            name, {"sinusoid": (1,), "copy": (Copies.bits + 1,)}.get(name, (side, side, 1))
        )
    if name.startswith(CATALOGUE_PREFIX):
        whole = ready.catalogue_classes(name.removeprefix(CATALOGUE_PREFIX), folder, image_size)
        return Dataset(name, whole.x.shape[1:], _split(name, whole, splits.by_class(whole.names)))
    if name not in _BENCHMARKS:
        raise unknown_name("data set", name, (*NAMES, f"{CATALOGUE_PREFIX}NAME"))

    source, split_names, usual_size = _BENCHMARKS[name]
    size = image_size or usual_size
    whole = ready.named_classes(source, folder, size)
    if source is sources.OMNIGLOT:
        whole = dataclasses.replace(whole, families=tuple(map(splits.alphabet, whole.names)))
    classes = _split(name, whole, split_names(whole.names))
    if source is sources.OMNIGLOT:
        classes = {split: part.with_rotations() for split, part in classes.items()}
    runs = _lake_runs(folder, size) if split_names is splits.lake else None
    return Dataset(name, whole.x.shape[1:], classes, runs)


def _split(name: str, whole: Classes, names: splits.Splits) -> dict[str, Classes]:
    return {split: whole.select(names[split], f"the {split} split of {name}") for split in SPLITS}


def _lake_runs(folder: Path | None, size: int) -> FixedEpisodes:
    pairs = ready.named_classes(sources.LAKE_RUNS, folder, size).x
    x = jnp.asarray(pairs.reshape(20, 20, 2, size, size, 1), jnp.float32) / 255
    return FixedEpisodes(jax.vmap(lambda run: episode_of(run, shots=1))(x))
