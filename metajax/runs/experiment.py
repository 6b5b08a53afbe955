"""Builds the data, model, learner and optimiser that a config describes."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from metajax import data, pretrained
from metajax.data import augment
from metajax.data.described import DescribedDataset
from metajax.data.images import Framing
from metajax.data.samplers import as_pytree
from metajax.data.streaming import window_like
from metajax.data.tokens import Tokenizing
from metajax.episode import Sampler
from metajax.errors import MetajaxError
from metajax.models.model import Params
from metajax.runs.building import build_learner
from metajax.runs.fitting import require_fitting, require_suited
from metajax.runs.methods import find_method, parameters_of
from metajax.runs.recipe import build_augmentation, build_optimizer
from metajax.runs.schema import Config, Network, Task, Test
from metajax.runs.signature import Signature
from metajax.training.evaluate import Report, evaluate
from metajax.training.fit import Result, fit, load_best

_SET_FOR_TRAINING = ("ways", "shots", "queries", "families", "pairs", "captions")


class Experiment:
    """A config made ready to train and to test."""

    def __init__(self, config: Config, trained: Signature | None = None) -> None:
        """With the signature of a `trained` run, the hub is not asked for its encoder again."""
        self.config, settings = config, config.data
        self.method = find_method(config.learner["name"])
        require_fitting(config, self.method)
        encoder, preprocess = _pretrained(config.model, trained)
        describer, describing = _pretrained(config.describer, trained and trained.describer)
        if isinstance(preprocess, Framing) and settings.image_size and not trained:
            preprocess = preprocess.at(settings.image_size)
        if config.describer.pretrained and not isinstance(describing, Tokenizing):
            raise MetajaxError("describer.pretrained reads captions. Name a text encoder.")
        self.dataset = dataset = data.load(
            settings.name,
            settings.path,
            settings.image_size,
            preprocess=preprocess,
            headings=data.Headings(**settings.columns.model_dump()),
            train_tokens=settings.train_tokens,
            describing=describing,
            templates=settings.templates,
        )
        require_suited(config, self.method, dataset)
        self.signature = trained or Signature.of(dataset, encoder, describer)
        self.learner = build_learner(config, self.signature, encoder, describer)

    def test_sampler(self, task: Task | None = None, split: str = "test") -> Sampler:
        return self._sampler(split, task or self.config.task)

    def train_sampler(self) -> Sampler:
        task, augmentation = self.config.task, build_augmentation(self.config.data.augment)
        if "classes" in parameters_of(self.method):
            return data.batch_sampler(self.dataset.classes["train"], task.batch_size, augmentation)
        own = {name: getattr(task, f"train_{name}") for name in _SET_FOR_TRAINING}
        changed = task.model_copy(update={k: v for k, v in own.items() if v is not None})
        return self._sampler("train", changed, augmentation)

    def trainer(self) -> Callable[[Path, Callable[[int, dict[str, float]], object]], Result]:
        """Check that every split can supply its episodes, and return what runs the training."""
        train = self.config.train
        sampler, validate = self.train_sampler(), self.test_sampler(split="validation")
        key = jax.random.key(0)
        params = jax.eval_shape(self.learner.init, key)
        for tested in self.config.tested_tasks().values():
            samplers = self._task_samplers(tested).values() or [self.test_sampler(tested)]
            episodes = (
                jax.eval_shape(lambda s, k: s(k), window_like(as_pytree(s), 1), key)
                for s in samplers
            )
            widest = max(episodes, key=lambda e: getattr(getattr(e, "support", e), "ways", 0) or 0)
            jax.eval_shape(self.learner.score, params, widest, key)

        return lambda directory, callback: fit(
            self.learner,
            sampler,
            build_optimizer(train),
            train.steps,
            train.tasks,
            jax.random.key(self.config.seed),
            validate=validate,
            validate_every=train.validate_every,
            validate_episodes=train.validate_episodes,
            directory=directory,
            checkpoint_seconds=train.checkpoint_seconds,
            callback=callback,
            plan=train.plan,
        )

    def best_params(self, directory: Path) -> tuple[Params, int]:
        return load_best(directory, self.learner.init(jax.random.key(0)))

    def test(self, params: Params, task: Task, settings: Test) -> Report:
        """Score the test split."""
        key = jax.random.key(settings.seed)
        score = functools.partial(evaluate, self.learner, params, key=key)
        if not (samplers := self._task_samplers(task)):
            return score(self.test_sampler(task), settings.episodes)
        each = max(2, math.ceil(settings.episodes / len(samplers)))
        return Report.of_tasks({name: score(sampler, each) for name, sampler in samplers.items()})

    def test_all(self, params: Params, settings: Config) -> dict[str, Report]:
        """Score each of the tasks that `settings` tests, by label."""
        tasks = settings.tested_tasks()
        return {label: self.test(params, task, settings.test) for label, task in tasks.items()}

    def _task_samplers(self, task: Task) -> dict[str, Sampler]:
        return self.dataset.task_samplers(task.shots, task.queries)

    def _sampler(
        self, split: str, task: Task, augmentation: augment.Augmentation | None = None
    ) -> Sampler:
        if task.captions and isinstance(self.dataset, DescribedDataset):
            return self.dataset.caption_sampler(split, task.captions, augmentation)
        draw = functools.partial(
            self.dataset.sampler, augment=augmentation, families=task.families, length=task.length
        )
        if task.sights is None:
            return draw(split, task.ways, task.shots, task.queries, pairs=task.pairs)
        streams = task.train_streams if split == "train" else 1
        return data.shuffled(draw(split, streams * task.ways, 1, task.sights - 1), streams)


def _pretrained(network: Network, trained: Signature | None) -> tuple[Any, Any]:
    """A network's pretrained encoder and its preprocessing, where it has or needs them."""
    if trained or not network.pretrained:
        return None, trained and trained.preprocess
    return pretrained.load(network.pretrained)
