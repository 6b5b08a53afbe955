"""Reads DINOv2 as transformers saved it, and ResNets as timm did."""

import functools
import math
from typing import Any

from PIL.Image import Resampling

from metajax.data.images import Framing
from metajax.models.dinov2 import Dinov2, Dinov2Shape
from metajax.models.resnet import ResNet, ResNetShape
from metajax.pretrained.files import ModelFiles
from metajax.pretrained.tensors import filled

RESNETS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_DINOV2_RENAMES = (
    (r"^dinov2\.", ""),
    (r"^embeddings\.cls_token", "class_token"),
    (r"^embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.patch_embeddings\.projection", "patches"),
    (r"^layernorm", "norm"),
    (r"^encoder\.layer\.", "layers."),
    (r"attention\.attention", "attention"),
    (r"output\.dense", "out"),
    (r"norm1", "attention_norm"),
    (r"norm2", "forward_norm"),
    (r"layer_scale1\.lambda1", "attention_gain"),
    (r"layer_scale2\.lambda1", "forward_gain"),
    (r"mlp\.fc1", "forward.up"),
    (r"mlp\.fc2", "forward.down"),
)
_RESNET_RENAMES = (
    (r"^conv1", "stem"),
    (r"^bn1", "stem.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    *((f"^layer{index + 1}", f"stages.{index}") for index in range(4)),
    *((f"conv{index + 1}", f"convs.{index}") for index in range(3)),
    *((f"bn{index + 1}", f"convs.{index}.norm") for index in range(3)),
)


def read_dinov2(files: ModelFiles, config: dict[str, Any]) -> tuple[Dinov2, Framing]:
    if config.get("use_swiglu_ffn") or config["hidden_act"] != "gelu":
        raise files.unsupported("a feed-forward layer other than GELU")
    inputs, width = files.settings("preprocessor_config.json"), config["hidden_size"]
    shape = Dinov2Shape(
        patch=config["patch_size"],
        grid=config["image_size"] // config["patch_size"],
        width=width,
        hidden=int(width * config["mlp_ratio"]),
        heads=config["num_attention_heads"],
        depth=config["num_hidden_layers"],
        epsilon=config["layer_norm_eps"],
        mean=tuple(inputs["image_mean"]),
        deviation=tuple(inputs["image_std"]),
    )
    resampling = Resampling(inputs["resample"]).name.lower()
    framing = Framing(inputs["crop_size"]["height"], 3, inputs["size"]["shortest_edge"], resampling)
    return filled(functools.partial(Dinov2, shape), files, _DINOV2_RENAMES), framing


def read_resnet(files: ModelFiles, config: dict[str, Any]) -> tuple[ResNet, Framing]:
    inputs = config["pretrained_cfg"]
    shape = ResNetShape(
        *RESNETS[config["architecture"]], tuple(inputs["mean"]), tuple(inputs["std"])
    )
    size = inputs["input_size"][-1]
    shorter = math.floor(size / inputs["crop_pct"])
    framing = Framing(size, 3, shorter, inputs["interpolation"], rounds_margins=True)
    return filled(functools.partial(ResNet, shape), files, _RESNET_RENAMES), framing
