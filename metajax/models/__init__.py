"""Flax modules, and the boundary that makes any module a pure function."""

from metajax.models.conv4 import Conv4
from metajax.models.mlp import MLP
from metajax.models.resnet12 import ResNet12

__all__ = ["MLP", "Conv4", "ResNet12"]
