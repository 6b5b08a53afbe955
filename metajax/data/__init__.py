"""Data sets, their splits, and the samplers that draw episodes from them."""

from metajax.data import augment
from metajax.data.classes import Classes
from metajax.data.datasets import Dataset, load
from metajax.data.samplers import FixedEpisodes, batch_sampler, class_sampler
from metajax.data.streams import Copies, shuffled
from metajax.data.synthetic import Glyphs, Sinusoids

__all__ = [
    "Classes",
    "Copies",
    "Dataset",
    "FixedEpisodes",
    "Glyphs",
    "Sinusoids",
    "augment",
    "batch_sampler",
    "class_sampler",
    "load",
    "shuffled",
]
