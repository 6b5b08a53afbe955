"""Flax modules, and the boundary that makes any module a pure function."""

from metajax.models.conv4 import Conv4
from metajax.models.mlp import MLP

__all__ = ["MLP", "Conv4"]
