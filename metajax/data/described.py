"""Data whose classes come with descriptions, or whose inputs come with captions."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metajax.data.augment import Augmentation
from metajax.data.classes import Classes
from metajax.data.dataset import Dataset, checked_split
from metajax.data.draws import distinct_integers, static
from metajax.data.preprocessing import Preprocess
from metajax.data.samplers import FixedEpisodes, Stored, episode_of, require_enough, stored
from metajax.episode import Captioned, Episode, Sampler
from metajax.errors import MetajaxError, require_at_least
from metajax.models.bert import PADDING

_MOST_FIXED_QUERIES = 10_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DescribedSampler(Stored):
    """Draws zero-shot episodes. `described_sampler` makes one."""

    descriptions: jax.Array = dataclasses.field(kw_only=True)
    ways: int = static()
    queries: int = static()

    @property
    def said(self) -> jax.Array:
        """All the descriptions, a row each. `saying` puts others in their place."""
        return jax.lax.collapse(self.descriptions, 0, 2)

    def saying(self, rows: Any) -> "DescribedSampler":
        by_class = rows.reshape(*self.descriptions.shape[:2], *rows.shape[1:])
        return dataclasses.replace(self, descriptions=by_class)

    def __call__(self, key: jax.Array) -> Episode:
        keys = jax.random.split(key, self.ways + 1)
        labels = distinct_integers(keys[0], len(self.counts), self.ways)
        x = jax.vmap(lambda key, label: self.draw(key, label, self.queries))(keys[1:], labels)
        return _episode(self.descriptions[labels], x)


def described_sampler(
    classes: Classes,
    descriptions: Any,
    ways: int,
    queries: int = 1,
    augment: Augmentation | None = None,
) -> DescribedSampler:
    """Sample `ways` classes, with their descriptions as support and `queries` examples of each.

    `descriptions` is (classes, descriptions of each, ...).
    """
    require_enough(classes, ways, 0, queries)
    if np.ndim(descriptions) < 3 or len(descriptions) != len(classes):
        raise MetajaxError(
            f"{len(classes)} classes cannot have descriptions of shape {np.shape(descriptions)}. "
            "Pass an array of (classes, descriptions of each, ...)."
        )
    said = jnp.asarray(descriptions)
    return DescribedSampler(*stored(classes), augment, ways, queries, descriptions=said)


def _episode(descriptions: jax.Array, x: jax.Array) -> Episode:
    return Episode(episode_of(descriptions, 0).query, episode_of(x, 0).query)


class Captions(NamedTuple):
    """The distinct captions, and for each input the rows of its own, padded with -1."""

    tokens: np.ndarray
    owned: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CaptionSampler(Stored):
    """Draws `Captioned` batches. `caption_sampler` makes one."""

    captions: Captions = dataclasses.field(kw_only=True)
    size: int = static()

    @property
    def said(self) -> np.ndarray:
        """The distinct captions. `saying` puts others in their place."""
        return self.captions.tokens

    def saying(self, rows: Any) -> "CaptionSampler":
        return dataclasses.replace(self, captions=self.captions._replace(tokens=rows))

    def __call__(self, key: jax.Array) -> Captioned:
        rows_key, caption_key, augment_key = jax.random.split(key, 3)
        rows = distinct_integers(rows_key, len(self.captions.owned), self.size)
        x, owned = self.inputs(rows), self.captions.owned[rows]
        picks = jax.random.randint(caption_key, (self.size,), 0, (owned >= 0).sum(1))
        chosen = owned[jnp.arange(self.size), picks]
        x = x if self.augment is None else self.augment(augment_key, x)
        return Captioned(x, self.captions.tokens[chosen], (owned[:, :, None] == chosen).any(1))


def caption_sampler(
    x: np.ndarray, captions: Any, size: int, augment: Augmentation | None = None
) -> CaptionSampler:
    """Sample `size` of the inputs `x`, with one caption of each.

    `captions` is (inputs, captions of each, tokens), in which a row of -1 is no caption. A caption
    fits every input that has one with the same tokens.
    """
    require_at_least(2, size=size)
    captions = np.asarray(captions)
    if captions.ndim != 3 or len(captions) != len(x) or (captions[:, 0] == PADDING).all(1).any():
        raise MetajaxError(
            f"{len(x)} inputs cannot have captions of shape {captions.shape}. Pass an array of "
            "(inputs, captions of each, tokens), with a real caption first."
        )
    if size > len(x):
        raise MetajaxError(f"{len(x)} inputs are too few for batches of {size}. Use smaller ones.")
    tokens, rows = np.unique(captions.reshape(-1, captions.shape[2]), return_inverse=True, axis=0)
    owned = np.where((captions == PADDING).all(2), -1, rows.reshape(captions.shape[:2]))
    owned = -np.sort(-owned, axis=1).astype(np.int32)
    whole = Classes(x, np.array([len(x)], np.int32), ("",))
    said = jax.device_put(Captions(tokens, owned))
    return CaptionSampler(*stored(whole), augment, size, captions=said)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescribedDataset(Dataset):
    """A data set for zero-shot learning, whose episodes have descriptions as their support sets.

    Attributes:
        descriptions: For each split, an array of (classes, descriptions of each, ...).
        describing: What makes a description like these from a text or a row of attributes.
        captions: For each split, an array of (inputs, captions of each, tokens), if there are any.
    """

    descriptions: dict[str, np.ndarray]
    describing: Preprocess
    captions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def sampler(
        self,
        split: str,
        ways: int = 5,
        shots: int = 1,
        queries: int | None = None,
        augment: Augmentation | None = None,
        **options: Any,
    ) -> Sampler:
        """Episodes of up to `ways` classes, with all their descriptions, whatever the `shots`.

        A held-out split with no more classes than `ways` gives `FixedEpisodes` that go through
        its examples in order, one of each class at a time, so that the interval counts them.
        """
        classes = self.classes[checked_split(split)]
        if len(classes) < 2:
            raise MetajaxError(
                f"{classes.title} has no classes to tell apart. Give each image a label, or "
                "score captions with --set task.captions=16."
            )
        drawn = described_sampler(
            classes, self.descriptions[split], min(ways, len(classes)), queries or 1, augment
        )
        if split == "train" or ways < len(classes) or len(classes.x) > _MOST_FIXED_QUERIES:
            return drawn
        turns = np.arange(min(classes.counts.max(), _MOST_FIXED_QUERIES // len(classes)))[:, None]
        x = drawn.inputs((classes.starts + turns % classes.counts)[..., None])
        return FixedEpisodes(jax.vmap(_episode, (None, 0))(drawn.descriptions, x))

    def caption_sampler(
        self, split: str, size: int, augment: Augmentation | None = None
    ) -> Sampler:
        """`Captioned` batches of up to `size` inputs."""
        if not self.captions:
            raise MetajaxError(f"{self.name} has no captions. Set task.captions=null.")
        x = self.classes[checked_split(split)].x
        return caption_sampler(x, self.captions[split], min(size, len(x)), augment)
