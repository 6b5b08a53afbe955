"""Flax modules, and the boundary that makes any module a pure function."""

from metajax.models.conv4 import Conv4
from metajax.models.mlp import MLP
from metajax.models.resnet12 import ResNet12
from metajax.models.transfer import WithHead, freeze

__all__ = ["MLP", "Conv4", "ResNet12", "WithHead", "freeze"]
