"""Builds the data, model, learner and optimiser that a config describes."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from metajax import data, models
from metajax.data import augment
from metajax.data.samplers import sample
from metajax.episode import Sampler
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.runs.fitting import require_fitting
from metajax.runs.methods import SUPPLIED, find_method, parameters_of, takes_encoder
from metajax.runs.recipe import build_augmentation, build_optimizer
from metajax.runs.schema import Config, Task, Test
from metajax.training.evaluate import Report, evaluate
from metajax.training.fit import Result, fit, load_best

_SET_FOR_TRAINING = ("ways", "shots", "queries", "families")


class Experiment:
    """A config made ready to train and to test."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.method = find_method(config.learner["name"])
        require_fitting(config, self.method)
        self.dataset = data.load(config.data.name, config.data.path, config.data.image_size)
        self.learner = self._learner()

    def test_sampler(self, task: Task | None = None, split: str = "test") -> Sampler:
        return self._sampler(split, task or self.config.task)

    def train_sampler(self) -> Sampler:
        task, augmentation = self.config.task, build_augmentation(self.config.data.augment)
        if "classes" in parameters_of(self.method):
            return data.batch_sampler(self._training_classes(), task.batch_size, augmentation)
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
            episode = jax.eval_shape(functools.partial(sample, self.test_sampler(tested)), key)
            jax.eval_shape(self.learner.score, params, episode, key)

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
        return evaluate(self.learner, params, self.test_sampler(task), settings.episodes, key)

    def test_all(self, params: Params, settings: Config) -> dict[str, Report]:
        """Score each of the tasks that `settings` tests, by label."""
        tasks = settings.tested_tasks()
        return {label: self.test(params, task, settings.test) for label, task in tasks.items()}

    def _sampler(
        self, split: str, task: Task, augmentation: augment.Augmentation | None = None
    ) -> Sampler:
        draw = functools.partial(
            self.dataset.sampler, augment=augmentation, families=task.families, length=task.length
        )
        if task.sights is None:
            return draw(split, task.ways, task.shots, task.queries)
        streams = task.train_streams if split == "train" else 1
        return data.shuffled(draw(split, streams * task.ways, 1, task.sights - 1), streams)

    def _training_classes(self) -> data.Classes:
        if not self.dataset.classes:
            raise MetajaxError(
                f"{self.config.learner['name']} pretrains on fixed classes, which "
                f"{self.dataset.name} lacks. Choose a data set such as cifar-fs."
            )
        return self.dataset.classes["train"]

    def _learner(self) -> Learner:
        options, task, dataset = dict(self.config.learner), self.config.task, self.dataset
        del options["name"]
        parameters = parameters_of(self.method)
        ways = max(task.ways, task.train_ways or 0)
        outputs = {"sinusoid": 1, "copy": data.Copies.bits}.get(dataset.name, ways)
        supplied = {"inputs": math.prod(dataset.shape), "outputs": outputs, "ways": ways}
        if "classes" in parameters:
            supplied["classes"] = len(self._training_classes())
        model: list[Any] = []
        if parameters[0] not in SUPPLIED:
            size = self.config.model.features if takes_encoder(self.method) else outputs
            model = [self._model(size)]
            supplied["features"] = model[0].output_size
        return self.method(
            *model, **options, **{k: supplied[k] for k in parameters if k in supplied}
        )

    def _model(self, outputs: int | None) -> nnx.Module:
        network, shape, rngs = self.config.model, self.dataset.shape, nnx.Rngs(self.config.seed)
        if network.name == "mlp":
            width = network.width
            hidden = [width] * network.depth if isinstance(width, int) else width
            return models.MLP(math.prod(shape), hidden, outputs, rngs=rngs)
        if len(shape) != 3:
            raise MetajaxError(
                f"{network.name} needs images, unlike {self.dataset.name}. Set model.name=mlp."
            )
        if network.name == "resnet12":
            return models.ResNet12(shape[2], network.width, outputs, rngs=rngs)
        sizes = (shape[2], network.width, outputs, network.pool, shape[0])
        return models.Conv4(*sizes, centred_head=network.centred_head, rngs=rngs)
