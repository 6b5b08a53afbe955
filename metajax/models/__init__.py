"""Flax modules, and the boundary that makes any module a pure function."""

from metajax.models.conv4 import Conv4
from metajax.models.conv_maps import ConvMaps
from metajax.models.mlp import MLP
from metajax.models.resnet12 import ResNet12
from metajax.models.transfer import WithHead, freeze
from metajax.models.words import Words

__all__ = ["MLP", "Conv4", "ConvMaps", "ResNet12", "WithHead", "Words", "freeze"]
