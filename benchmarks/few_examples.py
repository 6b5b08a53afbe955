"""Scores `Classifier.adapt`, at its defaults, on a few examples of each class of a public set.

Run as: python -m benchmarks.few_examples clinc150|banking77|IMAGE_FOLDER [--shots N] [--draws N]
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from metajax import Classifier, pretrained
from metajax.cli import process
from metajax.data.folders import labelled_images
from metajax.data.intent_sources import READERS
from metajax.serving.discriminant import class_means, cosines
from metajax.serving.frozen import OnEncoder

_BINS, _VALIDATION_ROWS = 15, 2500


class Problem(NamedTuple):
    """Examples to draw shots from, and those to score. Without these, the undrawn are scored."""

    pool: list[Any]
    labels: np.ndarray
    scored: tuple[list[Any], np.ndarray] | None = None
    strangers: Sequence[Any] = ()


def problem_of(name: str, split: str) -> Problem:
    if name not in READERS:
        files, labels = labelled_images(Path(name))
        return Problem(files, np.array(labels))
    parts = {
        part: ([row.text for row in rows], np.array([row.intent for row in rows]))
        for part, rows in READERS[name](None).items()
    }
    strangers = ["oos_test"] if split == "test" else ["oos_train", "oos_val"]
    outside = [text for part in strangers if part in parts for text in parts[part][0]]
    return Problem(*parts["train"], parts.get(split), outside)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def auroc(known: np.ndarray, strange: np.ndarray) -> float:
    ranks = rankdata(np.concatenate([known, strange]))[: len(known)]
    return float((ranks.mean() - (len(known) + 1) / 2) / len(strange))


def judged(
    shots: Any, labels: np.ndarray, asked: Any, truth: np.ndarray, **settings: Any
) -> dict[str, Any]:
    """Adapt, and score the answers. Those of `asked` that are past `truth` are of no class."""
    started, count = time.perf_counter(), len(truth)
    classifier = Classifier.adapt(shots, labels, **settings)
    seconds, answers = time.perf_counter() - started, classifier.predict(asked)
    is_right = np.array([answer.label for answer in answers[:count]]) == truth
    confidence = np.array([answer.probability for answer in answers[:count]])
    figures = {
        "accuracy": is_right.mean(),
        "cross_validated": classifier.validation.get("accuracy", np.nan),
        "calibration_error": calibration_error(confidence, is_right),
        "adapt_seconds": seconds,
    }
    if len(answers) > count and classifier.validation:
        known, strange = np.split(np.array([answer.familiarity for answer in answers]), [count])
        figures["auroc"] = auroc(known, strange)
        figures["known_rejected_at_5%"] = np.mean(known < 0.05)
        figures["strange_rejected_at_5%"] = np.mean(strange < 0.05)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--encoder")
    parser.add_argument("--frozen", action="store_true", help="Do not fine-tune.")
    parser.add_argument("--means", action="store_true", help="Of text, score only class means.")
    parser.add_argument("--codes", action="store_true", help="Name the classes s0, s1 and so on.")
    options = parser.parse_args()
    process.set_up()
    problem, is_text = problem_of(options.data, options.split), options.data in READERS
    usual = pretrained.TEXT_ENCODER if is_text else pretrained.IMAGE_ENCODER
    encoder = pretrained.load(options.encoder or usual)
    frozen, embeddings = OnEncoder(*encoder), {}

    def embedded(inputs: Sequence[Any]) -> np.ndarray:
        new = [item for item in dict.fromkeys(inputs) if item not in embeddings]
        for start in range(0, len(new), 512):
            some = new[start : start + 512]
            embeddings.update(zip(some, frozen.encode(some), strict=True))
        return np.stack([embeddings[item] for item in inputs])

    classes, draws = np.unique(problem.labels), []
    names = np.array([f"s{n}" for n in range(len(classes))]) if options.codes else classes
    for seed in range(options.draws):
        rng = np.random.default_rng(seed)
        members = (np.flatnonzero(problem.labels == name) for name in classes)
        picks = np.concatenate([rng.choice(rows, options.shots, replace=False) for rows in members])
        rest = rng.permutation(np.delete(np.arange(len(problem.pool)), picks))[:_VALIDATION_ROWS]
        inputs, labels = problem.scored or ([problem.pool[i] for i in rest], problem.labels[rest])
        shots, y = [problem.pool[i] for i in picks], np.searchsorted(classes, problem.labels[picks])
        asked, truth = [*inputs, *problem.strangers], np.searchsorted(classes, labels)
        likeness, count = cosines(embedded(asked), class_means(embedded(shots), y)), len(truth)

        figures = {"class_means": np.mean(likeness[:count].argmax(1) == truth)}
        if problem.strangers:
            figures["class_means_auroc"] = auroc(*np.split(likeness.max(1), [count]))
        if not is_text:
            # The default for embeddings is the default for images, so each is embedded only once.
            figures |= judged(embedded(shots), names[y], embedded(asked), names[truth])
        elif not options.means:
            settings = {"using": encoder, "fine_tune": not options.frozen}
            figures |= judged(shots, names[y], asked, names[truth], **settings)
        draws.append({name: round(float(value), 4) for name, value in figures.items()})
        print(json.dumps(draws[-1]), flush=True)
    for name in draws[0]:
        values = [figures[name] for figures in draws]
        print(f"{name:24}{np.mean(values):9.4f} ± {np.std(values, ddof=len(values) > 1):.4f}")


if __name__ == "__main__":
    main()
