"""Embeds the same texts with metajax and with sentence-transformers, in interleaved turns.

Run as: python -m benchmarks.text_speed
"""

import functools
import time
from collections.abc import Callable

import numpy as np
from sentence_transformers import SentenceTransformer

from metajax import pretrained
from metajax.cli import process
from metajax.data.intent_sources import READERS
from metajax.serving.frozen import OnEncoder

_LAPS, _PEER_BATCHES = 5, (16, 32, 64, 128)


def seconds(f: Callable[[], object]) -> float:
    started = time.perf_counter()
    f()
    return time.perf_counter() - started


def main() -> None:
    process.set_up()
    ours, peer = OnEncoder(*pretrained.load()), SentenceTransformer(pretrained.TEXT_ENCODER)
    rng, pool = np.random.default_rng(0), [row.text for row in READERS["clinc150"](None)["train"]]
    sentences = {
        "one": [1],
        "short": [1] * 500,
        "mixed": rng.geometric(0.2, 120),
        "long": [30] * 16,
    }
    for name, counts in sentences.items():
        texts = [" ".join(rng.choice(pool, count)) for count in counts]
        error = np.abs(ours.encode(texts) - peer.encode(texts)).max()
        options = [functools.partial(peer.encode, texts, batch_size=n) for n in _PEER_BATCHES]
        racers = (functools.partial(ours.encode, texts), min(options, key=seconds))
        laps = np.array([[seconds(racer) for racer in racers] for _ in range(_LAPS)])
        rates, ratio = len(texts) / np.median(laps, 0), np.median(laps[:, 1] / laps[:, 0])
        print(f"{name}: {rates[0]:.0f} against {rates[1]:.0f} texts/s, {ratio:.2f}x, {error:.0e}")


if __name__ == "__main__":
    main()
