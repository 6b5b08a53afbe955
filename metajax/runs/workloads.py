"""The MAML workloads that speed is measured on."""

import dataclasses

import jax
import numpy as np
import optax
from flax import nnx

from metajax import data, models
from metajax.episode import Sampler
from metajax.errors import require_at_least, unknown_name
from metajax.gradients.inner_loop import Gradient
from metajax.learners.interface import Learner
from metajax.learners.maml import maml
from metajax.runs.race import Lap
from metajax.training.devices import use_all_cores
from metajax.training.fit import fit
from metajax.training.plan import PlanChoice

INNER_RATE, OUTER_RATE = 0.01, 1e-3


@dataclasses.dataclass(frozen=True)
class Workload:
    """One update is the meta-gradient of `tasks` tasks, with inner SGD, and an Adam step.

    Without an `image_size`, the task is a sinusoid and the model an MLP with two hidden layers.
    Otherwise it is Conv-4 on random images, transductive as in the MAML paper.
    """

    image_size: int | None
    channels: int
    width: int
    pool: bool
    ways: int
    shots: int
    queries: int
    tasks: int
    inner_steps: int

    def __post_init__(self) -> None:
        require_at_least(1, **{k: v for k, v in vars(self).items() if type(v) is int})

    def model(self) -> nnx.Module:
        rngs = nnx.Rngs(0)
        if self.image_size is None:
            return models.MLP(1, (self.width, self.width), 1, rngs=rngs)
        return models.Conv4(
            self.channels, self.width, self.ways, self.pool, self.image_size, rngs=rngs
        )

    def learner(self, gradient: Gradient = "exact") -> Learner:
        inner = optax.sgd(INNER_RATE)
        return maml(self.model(), inner, self.inner_steps, gradient=gradient, transductive=True)

    def sampler(self) -> Sampler:
        if self.image_size is None:
            return data.Sinusoids(self.shots, self.queries)
        labels = np.repeat(np.arange(4 * self.ways), 2 * (self.shots + self.queries))
        shape = (len(labels), self.image_size, self.image_size, self.channels)
        x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        classes = data.Classes.from_labels(x, labels)
        return data.class_sampler(classes, self.ways, self.shots, self.queries)


WORKLOADS = {
    "sinusoid": Workload(None, 1, 40, False, 1, 10, 10, 25, 1),
    "omniglot-5w1s": Workload(28, 1, 64, False, 5, 1, 1, 32, 1),
    "omniglot-20w1s": Workload(28, 1, 64, False, 20, 1, 1, 16, 5),
    "omniglot-pool": Workload(28, 1, 64, True, 5, 1, 15, 8, 5),
    "mini-5w1s": Workload(84, 3, 32, True, 5, 1, 15, 4, 5),
    "mini-5w5s": Workload(84, 3, 32, True, 5, 5, 15, 2, 5),
}


def find_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise unknown_name("workload", name, WORKLOADS)
    return WORKLOADS[name]


def train_forever(workload: Workload, gradient: Gradient, plan: PlanChoice, lap: Lap) -> None:
    """A job for `race`: train through `fit`, sampling included, with a lap for each callback."""
    use_all_cores()
    steps = [0]

    def callback(step: int, metrics: dict[str, float]) -> None:
        steps.append(step)
        lap(step - steps[-2])

    learner, sampler = workload.learner(gradient), workload.sampler()
    optimizer, key = optax.adam(OUTER_RATE), jax.random.key(0)
    fit(learner, sampler, optimizer, 2**31 - 1, workload.tasks, key, callback=callback, plan=plan)
