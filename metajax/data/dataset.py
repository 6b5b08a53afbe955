"""A data set: three splits, and the samplers of their episodes."""

import dataclasses
import logging

from metajax.data.augment import Augmentation
from metajax.data.classes import Classes
from metajax.data.navigation import goals
from metajax.data.pairs import paired
from metajax.data.preprocessing import Preprocess
from metajax.data.samplers import FixedEpisodes, class_sampler
from metajax.data.streams import Copies
from metajax.data.synthetic import Glyphs, Sinusoids
from metajax.data.tasks import regression_sampler, task_sampler
from metajax.episode import Sampler
from metajax.errors import MetajaxError, unknown_name

SPLITS = ("train", "validation", "test")

_logger = logging.getLogger("metajax")


def checked_split(split: str) -> str:
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    return split


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A source of episodes, in three splits that share no class.

    Attributes:
        name: The name that it was loaded by.
        shape: The shape of one input.
        classes: The classes of each split, or for regression its tasks. Data that is drawn afresh
            has none.
        test_episodes: The protocol's own test episodes, where it fixes them.
        preprocess: What makes an input like this set's from an image, a text or a row.
        tasks: Named test tasks, which take the place of the test split.
        families: How many families an episode's classes must come from.
        is_uneven: Whether samplers leave out the classes that are too small for an episode.
    """

    name: str
    shape: tuple[int, ...]
    classes: dict[str, Classes] = dataclasses.field(default_factory=dict)
    test_episodes: FixedEpisodes | None = None
    _: dataclasses.KW_ONLY
    preprocess: Preprocess | None = None
    tasks: dict[str, Classes] = dataclasses.field(default_factory=dict)
    families: int | None = None
    is_regression: bool = False
    is_uneven: bool = False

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
        pairs: bool = False,
    ) -> Sampler:
        """Episodes of "train", "validation" or "test". `queries` defaults to `shots`.

        `families` draws the classes from that many alphabets or domains. `length` is for the
        copy task, which trains on all lengths up to it. `pairs` gives `Pairs` from each episode.
        """
        checked_split(split)
        if pairs:
            drawn = dataclasses.replace(self, test_episodes=None)
            return paired(drawn.sampler(split, ways, shots, queries, augment, families=families))
        queries = shots if queries is None else queries
        if self.name == "sinusoid":
            return Sinusoids(shots, queries)
        if self.name == "navigation":
            return goals
        if self.name == "copy":
            return Copies(length, 1 if split == "train" else None)
        if not self.classes:
            if families is not None:
                raise MetajaxError(f"The classes of {self.name} have no families. Ask for none.")
            return Glyphs(ways, shots, queries, self.shape[0], augment)
        if split == "test" and self.tasks:
            raise MetajaxError(f"{self.name} is tested a task at a time. Use task_samplers().")
        if split == "test" and self.test_episodes is not None:
            if (ways, shots, queries) != (20, 1, 1):
                raise MetajaxError(
                    "Lake's test runs are fixed at 20 ways, 1 shot and 1 query a class. "
                    "Ask for those, or use the data set 'omniglot'."
                )
            return self.test_episodes
        classes = self._large_enough(self.classes[split], shots + queries)
        if self.is_regression:
            return regression_sampler(classes, shots, queries)
        # The tasks fix the ways of the test, so other splits may use as many as they have.
        ways = max(2, min(ways, len(classes))) if self.tasks else ways
        return class_sampler(classes, ways, shots, queries, augment, families or self.families)

    def task_samplers(self, shots: int = 1, queries: int | None = None) -> dict[str, Sampler]:
        """For each test task, episodes of all its classes, with up to `shots` examples of each."""
        return {name: task_sampler(t, shots, queries or shots) for name, t in self.tasks.items()}

    def _large_enough(self, classes: Classes, needed: int) -> Classes:
        is_large = classes.counts >= needed
        if not self.is_uneven or is_large.all() or is_large.sum() < 2:
            return classes
        _logger.info(
            "Leaving out %d of %d from %s, such as %r, for having under %d examples.",
            (~is_large).sum(),
            len(classes),
            classes.title,
            classes.names[is_large.argmin()],
            needed,
        )
        names = (name for name, is_kept in zip(classes.names, is_large, strict=True) if is_kept)
        return classes.select(names, classes.title)
