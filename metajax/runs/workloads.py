"""The workloads that speed is measured on."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import jax
import optax
from flax import nnx

from metajax import data, models
from metajax.episode import Sampler
from metajax.errors import MetajaxError, require_at_least, unknown_name
from metajax.gradients.inner_loop import Gradient
from metajax.learners.interface import Learner
from metajax.learners.maml import maml
from metajax.learners.mann import mann
from metajax.learners.matching import matching_net
from metajax.learners.ntm import ntm
from metajax.learners.protonet import protonet
from metajax.models.model import Model
from metajax.runs.paper_workloads import (
    Arc,
    Contrastive,
    Lstm,
    MetaNet,
    MissingWord,
    Navigation,
    ZeroShot,
)
from metajax.runs.race import Lap
from metajax.runs.workload import Episodic, Workload, noise_episodes
from metajax.training.devices import use_all_cores
from metajax.training.fit import fit
from metajax.training.plan import PlanChoice

INNER_RATE, OUTER_RATE = 0.01, 1e-3
READ_STEPS = 3
NETWORKS = ("conv4", "resnet12")


@dataclasses.dataclass(frozen=True)
class Maml(Workload):
    """MAML with inner SGD.

    Without an `image_size`, the task is a sinusoid and the model an MLP with two hidden layers.
    Otherwise it is `network` on random images, by default transductive as in the MAML paper.
    """

    image_size: int | None
    channels: int
    width: int
    pool: bool
    ways: int
    shots: int
    queries: int
    inner_steps: int
    network: str = "conv4"
    gradient: Gradient = "exact"
    transductive: bool = True

    def model(self) -> nnx.Module:
        rngs = nnx.Rngs(0)
        if self.network not in NETWORKS:
            raise unknown_name("network", self.network, NETWORKS)
        if self.image_size is None:
            return models.MLP(1, (self.width, self.width), 1, rngs=rngs)
        if self.network == "resnet12":
            return models.ResNet12(self.channels, self.width, self.ways, rngs=rngs)
        return models.Conv4(
            self.channels, self.width, self.ways, self.pool, self.image_size, rngs=rngs
        )

    def learner(self) -> Learner:
        return self.learner_of(self.model())

    def learner_of(self, model: Model | nnx.Module) -> Learner:
        inner, steps = optax.sgd(INNER_RATE), self.inner_steps
        return maml(model, inner, steps, None, self.gradient, transductive=self.transductive)

    def variants(self) -> dict[str, Workload]:
        default = {"non-transductive": dataclasses.replace(self, transductive=False)}
        return super().variants() | (default if self.image_size else {})

    def sampler(self) -> Sampler:
        if self.image_size is None:
            return data.Sinusoids(self.shots, self.queries)
        return noise_episodes(
            (self.image_size, self.image_size, self.channels), self.ways, self.shots, self.queries
        )


@dataclasses.dataclass(frozen=True)
class Metric(Episodic):
    """A ProtoNet, or a Matching Net with full context, on a pooled Conv-4."""

    method: Literal["protonet", "matching"]

    def learner(self) -> Learner:
        if self.method == "protonet":
            return protonet(self.conv4(None))
        return matching_net(self.conv4(None), full_context=True, read_steps=READ_STEPS)


@dataclasses.dataclass(frozen=True)
class Memory(Workload):
    """An LSTM of `units`, whose `heads` use a memory of `rows` by `width`."""

    units: int
    rows: int
    width: int
    heads: int


@dataclasses.dataclass(frozen=True)
class Mann(Memory):
    """MANN on the raw pixels of random images, with `shots` sights of each class."""

    image_size: int
    ways: int
    shots: int

    def learner(self) -> Learner:
        pixels = models.MLP(self.image_size**2, (), None, rngs=nnx.Rngs(0))
        sizes = (self.units, self.rows, self.width, self.heads)
        return mann(pixels, self.ways, "lrua", "one-hot", *sizes)

    def sampler(self) -> Sampler:
        require_at_least(2, shots=self.shots)
        return data.shuffled(
            noise_episodes((self.image_size, self.image_size, 1), self.ways, 1, self.shots - 1)
        )


@dataclasses.dataclass(frozen=True)
class Ntm(Memory):
    """The Neural Turing Machine, copying `length` vectors."""

    length: int

    def learner(self) -> Learner:
        bits = data.Copies.bits
        return ntm(bits + 1, bits, self.units, self.rows, self.width, self.heads)

    def sampler(self) -> Sampler:
        return data.Copies(self.length)


# These have a PyTorch peer in the benchmarks.
MATCHED: dict[str, Workload] = {
    "sinusoid": Maml(None, 1, 40, False, 1, 10, 10, 1, tasks=25),
    "omniglot-5w1s": Maml(28, 1, 64, False, 5, 1, 1, 1, tasks=32),
    "omniglot-20w1s": Maml(28, 1, 64, False, 20, 1, 1, 5, tasks=16),
    "omniglot-pool": Maml(28, 1, 64, True, 5, 1, 15, 5, tasks=8),
    "mini-5w1s": Maml(84, 3, 32, True, 5, 1, 15, 5, tasks=4),
    "mini-5w5s": Maml(84, 3, 32, True, 5, 5, 15, 5, tasks=2),
    "protonet-omniglot": Metric(28, 1, 64, 60, 1, 5, "protonet", tasks=1),
    "protonet-mini": Metric(84, 3, 64, 5, 5, 15, "protonet", tasks=1),
    "matching-omniglot": Metric(28, 1, 64, 20, 1, 5, "matching", tasks=4),
    "mann-omniglot": Mann(200, 128, 40, 4, 20, 5, 10, tasks=16),
    "ntm-copy": Ntm(100, 128, 20, 1, 20, tasks=32),
    "arc-omniglot": Arc(32, 1, 512, 32, 1, 1, tasks=2),
    "lstm-omniglot": Lstm(28, 1, 32, 5, 1, 15, 12, tasks=2),
    "metanet-omniglot": MetaNet(28, 1, 64, 5, 1, 5, tasks=2),
    "maml-navigation": Navigation(100, 1, tasks=20),
}
WORKLOADS = MATCHED | {
    "matching-ptb": MissingWord(64, 32, 5, 1, 4, tasks=20),
    "zeroshot-cub": ZeroShot(1024, 50, 10, tasks=1),
    "contrastive-ucm": Contrastive(48, 3, 64, 24, 64, tasks=1),
}


def find_workload(name: str, shape: Mapping[str, Any] | None = None) -> Workload:
    """The named workload, with the sizes in `shape` changed."""
    if name not in WORKLOADS:
        raise unknown_name("workload", name, WORKLOADS)
    for size in (size for size in shape or () if size not in vars(WORKLOADS[name])):
        option = size.replace("_", "-")
        raise MetajaxError(f"The workload {name} has no {size}. Leave out --{option}.")
    return dataclasses.replace(WORKLOADS[name], **(shape or {}))


def train_forever(workload: Workload, plan: PlanChoice, lap: Lap) -> None:
    """A job for `race`: train through `fit`, sampling included, with a lap for each callback."""
    use_all_cores()
    fit_forever(workload.learner(), workload, plan, lap)


def fit_forever(learner: Learner, workload: Workload, plan: PlanChoice, lap: Lap) -> None:
    steps = [0]

    def callback(step: int, metrics: dict[str, float]) -> None:
        steps.append(step)
        lap(step - steps[-2])

    sampler, optimizer, key = workload.sampler(), optax.adam(OUTER_RATE), jax.random.key(0)
    fit(learner, sampler, optimizer, 2**31 - 1, workload.tasks, key, callback=callback, plan=plan)
