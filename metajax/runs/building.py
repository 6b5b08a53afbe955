"""Builds the model and the learner that a config describes."""

import math
from typing import Any

from flax import nnx

from metajax import models, pretrained
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.runs.methods import SUPPLIED, find_method, parameters_of, takes_encoder
from metajax.runs.schema import Config
from metajax.runs.signature import Signature


def build_learner(config: Config, signature: Signature, encoder: Any = None) -> Learner:
    """The learner of `config`. Without its pretrained `encoder`, that starts as zeros."""
    options, task = dict(config.learner), config.task
    method = find_method(options.pop("name"))
    parameters, ways = parameters_of(method), max(task.ways, task.train_ways or 0)
    outputs = signature.targets or ways
    supplied = {"inputs": math.prod(signature.shape), "outputs": outputs, "ways": ways}
    if "classes" in parameters:
        if signature.classes is None:
            raise MetajaxError(
                f"{config.learner['name']} pretrains on fixed classes, which "
                f"{config.data.name} lacks. Choose a data set such as cifar-fs."
            )
        supplied["classes"] = signature.classes
    model: list[Any] = []
    if parameters[0] not in SUPPLIED:
        size = config.model.features if takes_encoder(method) else outputs
        model = [_model(config, signature, size, encoder)]
        supplied["features"] = model[0].output_size
    return method(*model, **options, **{k: supplied[k] for k in parameters if k in supplied})


def _model(config: Config, signature: Signature, outputs: int | None, encoder: Any) -> nnx.Module:
    network, shape, rngs = config.model, signature.shape, nnx.Rngs(config.seed)
    if signature.architecture:
        encoder = pretrained.blank(signature.architecture) if encoder is None else encoder
        if network.frozen:
            encoder = models.freeze(encoder, "*" if network.frozen is True else network.frozen)
        if config.model.features:
            raise MetajaxError("A pretrained encoder has its own size. Set model.features=null.")
        return encoder if outputs is None else models.WithHead(encoder, outputs, rngs=rngs)
    if network.name == "mlp":
        width = network.width
        hidden = [width] * network.depth if isinstance(width, int) else width
        return models.MLP(math.prod(shape), hidden, outputs, rngs=rngs)
    if len(shape) != 3:
        raise MetajaxError(
            f"{network.name} needs images, unlike {config.data.name}. Set model.name=mlp."
        )
    if network.name == "resnet12":
        return models.ResNet12(shape[2], network.width, outputs, rngs=rngs)
    sizes = (shape[2], network.width, outputs, network.pool, shape[:2])
    return models.Conv4(*sizes, centred_head=network.centred_head, rngs=rngs)
