"""Builds the data, model, learner and optimiser that a config describes."""

import math
from collections.abc import Callable
from pathlib import Path

import jax
import optax
from flax import nnx

from metajax import data, models
from metajax.data import augment
from metajax.episode import Sampler
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.runs.methods import find_method, takes_encoder
from metajax.runs.schema import Augment, Config, Task, Train
from metajax.training.evaluate import Report, evaluate
from metajax.training.fit import Result, fit, load_best


class Experiment:
    """A config made ready to train and to test."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.dataset = data.load(config.data.name, config.data.path, config.data.image_size)
        self.learner = self._learner()

    def test_sampler(self, task: Task | None = None, split: str = "test") -> Sampler:
        task = task or self.config.task
        return self.dataset.sampler(split, task.ways, task.shots, task.queries)

    def trainer(self) -> Callable[[Path, Callable[[int, dict[str, float]], object]], Result]:
        """Check that every split can supply its episodes, and return what runs the training."""
        task, train = self.config.task, self.config.train
        sampler = self.dataset.sampler(
            "train",
            task.train_ways or task.ways,
            task.train_shots or task.shots,
            task.train_queries or task.queries,
            _augmentation(self.config.data.augment),
        )
        validate = self.test_sampler(split="validation")
        self.test_sampler()

        return lambda directory, callback: fit(
            self.learner,
            sampler,
            _optimizer(train),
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

    def test(self, params: Params, settings: Config | None = None) -> Report:
        """Score the test split, on the task and episodes of `settings` or of the run's own."""
        settings = settings or self.config
        sampler, key = self.test_sampler(settings.task), jax.random.key(settings.test.seed)
        return evaluate(self.learner, params, sampler, settings.test.episodes, key)

    def _learner(self) -> Learner:
        options = dict(self.config.learner)
        method = find_method(options.pop("name"))
        task = self.config.task
        outputs = 1 if self.dataset.is_regression else max(task.ways, task.train_ways or 0)
        if takes_encoder(method) and self.dataset.is_regression:
            raise MetajaxError(
                f"{self.config.learner['name']} classifies, and {self.dataset.name} is "
                "regression. Choose maml, or data with classes."
            )
        return method(self._model(None if takes_encoder(method) else outputs), **options)

    def _model(self, outputs: int | None) -> nnx.Module:
        network, shape, rngs = self.config.model, self.dataset.shape, nnx.Rngs(self.config.seed)
        if network.name == "mlp":
            return models.MLP(math.prod(shape), [network.width] * network.depth, outputs, rngs=rngs)
        if len(shape) != 3:
            raise MetajaxError(
                f"conv4 needs images, unlike {self.dataset.name}. Set model.name=mlp."
            )
        return models.Conv4(shape[2], network.width, outputs, network.pool, shape[0], rngs=rngs)


def _augmentation(settings: Augment) -> augment.Augmentation:
    warp = (settings.shift, settings.rotate, settings.stretch)
    steps = [
        (settings.mirror_class, augment.mirror_class),
        (settings.flip, augment.flip),
        (any(warp), augment.affine(*warp)),
    ]
    return augment.compose(*(step for is_wanted, step in steps if is_wanted))


def _optimizer(train: Train) -> optax.GradientTransformation:
    warmup = min(train.warmup_steps, train.steps - 1)
    end = train.learning_rate if train.schedule == "constant" else 0.0
    rate = optax.warmup_cosine_decay_schedule(0.0, train.learning_rate, warmup, train.steps, end)
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    return optax.chain(clip, optax.adamw(rate, weight_decay=train.weight_decay))
