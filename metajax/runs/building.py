"""Builds the model and the learner that a config describes."""

import math
from typing import Any

from flax import nnx

from metajax import models, pretrained
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.models.words import FIRST_WORD
from metajax.runs.methods import SUPPLIED, find_method, parameters_of, takes_encoder
from metajax.runs.schema import Config
from metajax.runs.signature import Signature


def build_learner(
    config: Config, signature: Signature, encoder: Any = None, describer: Any = None
) -> Learner:
    """The learner of `config`. A pretrained `encoder` or `describer` that is not given is zeros."""
    options, task = dict(config.learner), config.task
    method = find_method(options.pop("name"))
    parameters, ways = parameters_of(method), max(task.ways, task.train_ways or 0)
    outputs = signature.targets or ways
    supplied: dict[str, Any] = {
        "inputs": math.prod(signature.shape),
        "outputs": outputs,
        "ways": ways,
    }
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
        model = [_model(config, "model", signature, size, encoder)]
        supplied["features"] = model[0].output_size
        supplied["shape"] = getattr(model[0], "output_shape", None)
    if signature.describer:
        size = config.describer.features
        supplied["describer"] = _model(config, "describer", signature.describer, size, describer)
    return method(*model, **options, **{k: supplied[k] for k in parameters if k in supplied})


def _model(
    config: Config, section: str, signature: Signature, outputs: int | None, encoder: Any
) -> Any:
    network, shape = getattr(config, section), signature.shape
    rngs = nnx.Rngs(config.seed)
    widths = [network.width] * network.depth if isinstance(network.width, int) else network.width
    if signature.architecture:
        encoder = pretrained.blank(signature.architecture) if encoder is None else encoder
        if network.frozen:
            encoder = models.freeze(encoder, "*" if network.frozen is True else network.frozen)
        if network.features:
            raise MetajaxError(
                f"A pretrained encoder has its own size. Set {section}.features=null."
            )
        return encoder if outputs is None else models.WithHead(encoder, outputs, rngs=rngs)
    words = getattr(signature.preprocess, "tokenizer", None)
    if (network.name == "words") != isinstance(words, tuple):
        raise MetajaxError(
            f"{section}.name=words reads whole words, as ptb and captions have, and nothing else "
            f"does. For {config.data.name}, change {section}.name."
        )
    if words is not None:
        if not isinstance(network.width, int):
            raise MetajaxError(f"Words have one width. Set {section}.width to a number.")
        if outputs:
            raise MetajaxError(
                f"Words have no head. Use a metric learner, and no {section}.features."
            )
        options = (network.width, network.window, network.word_dropout)
        return models.Words(FIRST_WORD + len(words), *options, rngs=rngs)
    if network.name == "mlp":
        return models.MLP(math.prod(shape), widths, outputs, rngs=rngs)
    if len(shape) != 3:
        raise MetajaxError(
            f"{network.name} needs images, unlike {config.data.name}. Set {section}.name=mlp."
        )
    if network.name == "maps":
        if outputs:
            raise MetajaxError(f"Maps have no head and no features. Change {section}.name.")
        return models.ConvMaps(shape[2], widths, shape[:2], rngs=rngs)
    if network.name == "resnet12":
        return models.ResNet12(shape[2], network.width, outputs, rngs=rngs)
    sizes = (shape[2], network.width, outputs, network.pool, shape[:2])
    return models.Conv4(
        *sizes, average=network.average, centred_head=network.centred_head, rngs=rngs
    )
