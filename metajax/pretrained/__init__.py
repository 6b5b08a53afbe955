"""Pretrained encoders in Flax, by name from the Hugging Face hub or from a folder."""

import dataclasses
import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from metajax.data.images import Framing
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError
from metajax.models.bert import Bert, BertShape
from metajax.models.dinov2 import Dinov2, Dinov2Shape
from metajax.models.resnet import ResNet, ResNetShape
from metajax.pretrained import images, text
from metajax.pretrained.files import ModelFiles
from metajax.pretrained.tensors import shaped
from metajax.storage import from_record

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "facebook/dinov2-small"
_ARCHITECTURES: dict[str, tuple[Any, Any]] = {
    "Bert": (Bert, BertShape),
    "Dinov2": (Dinov2, Dinov2Shape),
    "ResNet": (ResNet, ResNetShape),
}


class Encoder(NamedTuple):
    """A Flax module that any learner takes, and what turns texts or an image into its input."""

    module: Bert | Dinov2 | ResNet
    preprocess: Tokenizing | Framing


def load(name: str | os.PathLike[str] = TEXT_ENCODER) -> Encoder:
    """Load the model in the folder `name`, or else the hub's model of that name."""
    files = ModelFiles(os.fspath(name))
    config = files.settings("config.json")
    try:
        kind = config.get("model_type") or config.get("architecture")
        if kind in text.TYPES:
            return Encoder(*text.read(files, config))
        if kind == "dinov2":
            return Encoder(*images.read_dinov2(files, config))
        if kind in images.RESNETS:
            return Encoder(*images.read_resnet(files, config))
    except KeyError as error:
        raise MetajaxError(f"The settings of {name} lack {error}. Get a complete copy.") from error
    raise files.unsupported(f"the architecture {kind!r}")


def architecture_of(module: Any) -> dict[str, Any]:
    """The JSON values from which `blank` builds a module of the same shape."""
    return {"name": type(module).__name__, "shape": dataclasses.asdict(module.shape)}


def blank(architecture: dict[str, Any]) -> Any:
    """A module of zeros, to take stored weights without asking the hub for anything."""
    kind, shape_kind = _ARCHITECTURES[architecture["name"]]
    shape = from_record(shape_kind, architecture["shape"])
    graph, state = nnx.split(shaped(functools.partial(kind, shape)))
    module = nnx.merge(graph, jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), state))
    module.eval()
    return module
