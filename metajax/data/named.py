"""Data sets by name."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp

from metajax.data import (
    attributes,
    captions,
    intent_sources,
    own,
    own_sets,
    ready,
    sources,
    splits,
    treebank,
)
from metajax.data.classes import Classes
from metajax.data.columns import Columns
from metajax.data.dataset import SPLITS, Dataset
from metajax.data.images import Framing
from metajax.data.intent_sets import intent_set
from metajax.data.preprocessing import Preprocess
from metajax.data.prompts import TEMPLATES
from metajax.data.samplers import FixedEpisodes, episode_of
from metajax.data.streams import Copies
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError, unknown_name

CATALOGUE_PREFIX = "tfds:"

_Benchmark = tuple[sources.Source, Callable[[Sequence[str]], splits.Splits], int]
_BENCHMARKS: dict[str, _Benchmark] = {
    "omniglot": (sources.OMNIGLOT, splits.vinyals, 28),
    "omniglot-random": (sources.OMNIGLOT, splits.random_characters, 28),
    "omniglot-lake": (sources.OMNIGLOT, splits.lake, 28),
    "cifar-fs": (sources.CIFAR100, splits.cifar_fs, 32),
    "fc100": (sources.CIFAR100, splits.fc100, 32),
    "mini-imagenet": (sources.MINI_IMAGENET, splits.ravi, 84),
}
DRAWN = ("sinusoid", "glyphs", "copy", "navigation")
DESCRIBED = (*attributes.NAMES, *captions.NAMES)
NAMES = (*DRAWN, *_BENCHMARKS, *intent_sources.READERS, treebank.NAME, *DESCRIBED, own_sets.NAME)


def load(
    name: str,
    path: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    *,
    preprocess: Preprocess | None = None,
    headings: own.Headings | None = None,
    train_tokens: int | None = None,
    describing: Tokenizing | None = None,
    templates: Sequence[str] = TEMPLATES,
) -> Dataset:
    """Load a named data set, "tfds:NAME" from the TFDS catalogue, or as "own" your `path`.

    Files are sought in `path`, then in `METAJAX_DATA`, and only then downloaded. `image_size`
    defaults to the benchmark's usual one.

    Args:
        preprocess: A pretrained encoder's. Text needs one.
        headings: The columns to read from a table of your own.
        train_tokens: Where to cut the texts of the training split, to save time.
        describing: For captions, a pretrained text encoder's `preprocess`.
        templates: For captions, the prompts that describe a class, with {} for its name.
    """
    folder = None if path is None else Path(path).expanduser()
    if name == own_sets.NAME:
        if folder is None:
            raise MetajaxError("This trains on your own data. Say where it is, with --data PATH.")
        found, columns = own.existing(folder), headings or own.Headings()
        return own_sets.own_set(found, image_size, preprocess, columns, train_tokens)
    if name in intent_sources.READERS:
        return intent_set(name, intent_sources.named_layout(name, folder), preprocess, train_tokens)
    if name == treebank.NAME:
        return treebank.missing_words(folder)
    if name in attributes.NAMES:
        return attributes.attribute_set(name, folder)
    if isinstance(preprocess, Tokenizing):
        raise MetajaxError(f"A text encoder cannot read {name}. Choose data such as clinc150.")
    image_size = image_size or getattr(preprocess, "size", None)
    if name in captions.NAMES:
        framing = preprocess if isinstance(preprocess, Framing) else None
        return captions.caption_set(name, folder, image_size, framing, describing, templates)
    if name in DRAWN:
        if folder is not None:
            raise MetajaxError(
                f"The data set {name!r} reads no files, so it has no use for {folder}. "
                "Name a config or a data set that does, such as maml-omniglot-5w1s."
            )
        if name == "glyphs":
            side = image_size or 28
            return Dataset(name, (side, side, 1), preprocess=Framing(side, 1, inverted=True))
        if name == "navigation":
            return Dataset(name, (2,))
        if name == "copy":
            return Dataset(name, (Copies.bits + 1,))
        return Dataset(name, (1,), preprocess=Columns((1,)), is_regression=True)
    if name.startswith(CATALOGUE_PREFIX):
        whole = ready.catalogue_classes(name.removeprefix(CATALOGUE_PREFIX), folder, image_size)
        classes, shape = _split(name, whole, splits.by_class(whole.names)), whole.x.shape[1:]
        return Dataset(name, shape, classes, preprocess=Framing(shape[0], shape[2]))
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
    framing = Framing(size, source.shape[2], inverted=source is sources.OMNIGLOT)
    return Dataset(name, whole.x.shape[1:], classes, runs, preprocess=framing)


def _split(name: str, whole: Classes, names: splits.Splits) -> dict[str, Classes]:
    return {split: whole.select(names[split], f"the {split} split of {name}") for split in SPLITS}


def _lake_runs(folder: Path | None, size: int) -> FixedEpisodes:
    pairs = ready.named_classes(sources.LAKE_RUNS, folder, size).x
    x = jnp.asarray(pairs.reshape(20, 20, 2, size, size, 1), jnp.float32) / 255
    return FixedEpisodes(jax.vmap(lambda run: episode_of(run, shots=1))(x))
