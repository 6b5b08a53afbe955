"""Workloads for further learners, each at its paper's sizes where that has any."""

import dataclasses

import numpy as np
import optax
from flax import nnx

from metajax import data, models
from metajax.episode import Sampler
from metajax.gradients.inner_loop import Gradient
from metajax.learners.arc import arc
from metajax.learners.contrastive import contrastive
from metajax.learners.interface import Learner
from metajax.learners.lstm_meta_learner import lstm_meta_learner
from metajax.learners.maml_rl import maml_rl
from metajax.learners.matching import matching_net
from metajax.learners.meta_net import meta_net
from metajax.learners.zero_shot import zero_shot
from metajax.runs.workload import Episodic, Workload, noise, noise_episodes

_WORDS, _FEATURES, _ATTRIBUTES = 10_000, 1024, 312


class Arc(Episodic):
    """An LSTM of `width` units on pixels, with two pairs for each query."""

    def learner(self) -> Learner:
        pixels = models.ConvMaps(self.channels, (), self.image_size, rngs=nnx.Rngs(0))
        return arc(pixels, units=self.width)

    def sampler(self) -> Sampler:
        return data.paired(super().sampler())


@dataclasses.dataclass(frozen=True)
class Lstm(Episodic):
    """The LSTM meta-learner, on a pooled Conv-4. It is transductive, like the MAML workloads."""

    inner_steps: int
    gradient: Gradient = "exact"

    def learner(self) -> Learner:
        model, steps = self.conv4(self.ways), self.inner_steps
        return lstm_meta_learner(model, 0.01, steps, None, self.gradient, transductive=True)


class MetaNet(Episodic):
    """A Meta Network, on a pooled Conv-4."""

    def learner(self) -> Learner:
        return meta_net(self.conv4(None), self.ways)


@dataclasses.dataclass(frozen=True)
class Navigation(Workload):
    """MAML on 2-D navigation, with 20 trajectories of 100 steps for each update and after."""

    width: int
    inner_steps: int
    gradient: Gradient = "exact"

    def learner(self) -> Learner:
        policy = models.MLP(2, (self.width, self.width), 2, rngs=nnx.Rngs(0))
        inner = optax.sgd(0.1)
        return maml_rl(policy, data.NAVIGATION, inner, self.inner_steps, None, self.gradient)

    def sampler(self) -> Sampler:
        return data.goals


@dataclasses.dataclass(frozen=True)
class MissingWord(Workload):
    """A Matching Net on sentences of `length` random words."""

    width: int
    length: int
    ways: int
    shots: int
    queries: int

    def learner(self) -> Learner:
        return matching_net(models.Words(_WORDS, self.width, 3, rngs=nnx.Rngs(0)))

    def sampler(self) -> Sampler:
        return noise_episodes((self.length,), self.ways, self.shots, self.queries, _WORDS)


@dataclasses.dataclass(frozen=True)
class ZeroShot(Workload):
    """Linear maps of random features and attributes into `width` dimensions."""

    width: int
    ways: int
    queries: int

    def learner(self) -> Learner:
        sizes = (_FEATURES, _ATTRIBUTES)
        encoder, describer = (models.MLP(size, (), None, rngs=nnx.Rngs(0)) for size in sizes)
        return zero_shot(encoder, describer, self.width)

    def sampler(self) -> Sampler:
        labels = np.repeat(np.arange(2 * self.ways), 2 * self.queries)
        classes = data.Classes.from_labels(noise(len(labels), _FEATURES) / np.float32(255), labels)
        attributes = noise(len(classes), 1, _ATTRIBUTES) / np.float32(255)
        return data.described_sampler(classes, attributes, self.ways, self.queries)


@dataclasses.dataclass(frozen=True)
class Contrastive(Workload):
    """A pooled Conv-4 and a bag of words, on `ways` random images with captions of `length`."""

    image_size: int
    channels: int
    width: int
    length: int
    ways: int

    def learner(self) -> Learner:
        rngs = nnx.Rngs(0)
        encoder = models.Conv4(self.channels, self.width, None, True, self.image_size, rngs=rngs)
        return contrastive(encoder, models.Words(_WORDS, self.width, rngs=rngs))

    def sampler(self) -> Sampler:
        x = noise(4 * self.ways, self.image_size, self.image_size, self.channels)
        return data.caption_sampler(x, noise(len(x), 5, self.length, below=_WORDS), self.ways)
