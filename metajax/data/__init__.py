"""Data sets, their splits, and the samplers that draw episodes from them."""

from metajax.data import augment
from metajax.data.classes import Classes, OnDisk
from metajax.data.columns import Columns
from metajax.data.dataset import Dataset
from metajax.data.described import caption_sampler, described_sampler
from metajax.data.images import Framing
from metajax.data.named import load
from metajax.data.navigation import NAVIGATION, goals
from metajax.data.own import Headings
from metajax.data.pairs import paired
from metajax.data.samplers import FixedEpisodes, batch_sampler, class_sampler, sample
from metajax.data.streams import Copies, shuffled
from metajax.data.synthetic import Glyphs, Sinusoids

__all__ = [
    "NAVIGATION",
    "Classes",
    "Columns",
    "Copies",
    "Dataset",
    "FixedEpisodes",
    "Framing",
    "Glyphs",
    "Headings",
    "OnDisk",
    "Sinusoids",
    "augment",
    "batch_sampler",
    "caption_sampler",
    "class_sampler",
    "described_sampler",
    "goals",
    "load",
    "paired",
    "sample",
    "shuffled",
]
