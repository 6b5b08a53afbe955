"""Data sets, their splits, and the samplers that draw episodes from them."""

from metajax.data import augment
from metajax.data.classes import Classes
from metajax.data.datasets import Dataset, load
from metajax.data.samplers import FixedEpisodes, class_sampler
from metajax.data.synthetic import Glyphs, Sinusoids

__all__ = [
    "Classes",
    "Dataset",
    "FixedEpisodes",
    "Glyphs",
    "Sinusoids",
    "augment",
    "class_sampler",
    "load",
]
