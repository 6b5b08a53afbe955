"""The methods that a config can name.

A method is a function from a model and keyword options to a `Learner`. Its options are the
config's `learner` keys, checked against its annotations. If its first parameter is called
`encoder`, the model has no head. Parameters named in `SUPPLIED` come from the data and the task,
and a method that begins with one builds its own model. `describer` is a second model. Other
packages add theirs under the entry point group "metajax.learners".
"""

import dataclasses
import importlib.metadata
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from flax import nnx
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from metajax.data.navigation import NAVIGATION
from metajax.errors import unknown_name
from metajax.gradients.inner_loop import Gradient
from metajax.learners.arc import arc
from metajax.learners.baseline import baseline
from metajax.learners.contrastive import contrastive
from metajax.learners.fine_tuning import MetaGradient, fine_tuned
from metajax.learners.interface import Learner
from metajax.learners.maml_rl import Objective, maml_rl
from metajax.learners.mann import mann
from metajax.learners.matching import matching_net
from metajax.learners.meta_net import meta_net
from metajax.learners.ntm import ntm
from metajax.learners.proto_maml import proto_maml
from metajax.learners.protonet import Distance, protonet
from metajax.learners.siamese import siamese
from metajax.learners.triplet import triplet
from metajax.learners.zero_shot import zero_shot
from metajax.runs.gradient_methods import GRADIENT_METHODS, OPTIMIZERS, Optimizer
from metajax.runs.schema import Section, validated

Method = Callable[..., Learner]
SUPPLIED = ("inputs", "outputs", "features", "shape", "ways", "classes", "describer", "sizes")


def _protonet(
    encoder: nnx.Module,
    distance: Distance = "euclidean",
    inner_steps: NonNegativeInt = 0,
    test_steps: NonNegativeInt | None = None,
    inner_learning_rate: PositiveFloat = 0.01,
    inner_optimizer: Optimizer = "sgd",
    gradient: MetaGradient = "exact",
) -> Learner:
    learner, inner = protonet(encoder, distance), OPTIMIZERS[inner_optimizer](inner_learning_rate)
    if not (inner_steps or test_steps):
        return learner
    tuned = fine_tuned(learner, inner, inner_steps, test_steps, gradient)
    if test_steps == 0:
        # With no steps at test, each input need be embedded only once.
        return dataclasses.replace(learner, loss=tuned.loss, splits_rows=False)
    return tuned


def _proto_maml(
    encoder: nnx.Module,
    inner_learning_rate: PositiveFloat = 0.01,
    inner_steps: NonNegativeInt = 1,
    test_steps: NonNegativeInt | None = None,
    gradient: Gradient = "exact",
) -> Learner:
    return proto_maml(encoder, optax.sgd(inner_learning_rate), inner_steps, test_steps, gradient)


def _baseline(
    encoder: nnx.Module,
    classes: int,
    layers: NonNegativeInt | Literal["all"] = 0,
    inner_learning_rate: PositiveFloat = 0.01,
    test_steps: NonNegativeInt = 20,
) -> Learner:
    return baseline(encoder, classes, layers, optax.sgd(inner_learning_rate), test_steps)


def _maml_rl(
    policy: nnx.Module,
    inner_learning_rate: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1)] = 0.1,
    inner_steps: PositiveInt = 1,
    test_steps: PositiveInt | None = None,
    gradient: Gradient = "exact",
    objective: Objective = "lvc",
    trajectories: PositiveInt = 20,
    discount: float = 0.99,
    epochs: PositiveInt = 1,
    clip: PositiveFloat = 0.3,
) -> Learner:
    rates = np.array(inner_learning_rate, np.float32, ndmin=1)
    inner = optax.sgd(lambda step: jnp.take(rates, step, mode="clip"))
    return maml_rl(
        policy,
        NAVIGATION,
        inner,
        inner_steps,
        test_steps,
        gradient,
        objective=objective,
        trajectories=trajectories,
        discount=discount,
        epochs=epochs,
        clip=clip,
    )


METHODS: dict[str, Method] = {
    **GRADIENT_METHODS,
    "arc": arc,
    "baseline": _baseline,
    "contrastive": contrastive,
    "maml-rl": _maml_rl,
    "mann": mann,
    "matching": matching_net,
    "metanet": meta_net,
    "ntm": ntm,
    "proto-maml": _proto_maml,
    "protonet": _protonet,
    "siamese": siamese,
    "triplet": triplet,
    "zeroshot": zero_shot,
}


def find_method(name: Any) -> Method:
    """The built-in or installed method called `name`."""
    if str(name) in METHODS:
        return METHODS[name]
    installed = importlib.metadata.entry_points(group="metajax.learners")
    if str(name) not in installed.names:
        raise unknown_name("learner", name, {*METHODS, *installed.names})
    return installed[name].load()


def parameters_of(method: Method) -> list[str]:
    return list(inspect.signature(method).parameters)


def takes_encoder(method: Method) -> bool:
    return parameters_of(method)[0] == "encoder"


def resolve_learner(section: dict[str, Any]) -> dict[str, Any]:
    """Check a config's `learner` section, and fill in its defaults."""
    name = section.get("name", "maml")
    _, *options = inspect.signature(find_method(name), eval_str=True).parameters.values()
    fields: dict[str, Any] = {"name": (str, name)}
    for option in (option for option in options if option.name not in SUPPLIED):
        kind = Any if option.annotation is option.empty else option.annotation
        fields[option.name] = (kind, ... if option.default is option.empty else option.default)
    model = pydantic.create_model("Options", __base__=Section, **fields)
    return validated(model, section, "learner.").model_dump()
