"""The pictures that commands save."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from metajax.data import Sinusoids
from metajax.episode import Episode
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.storage import replacing


def learning_curves(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Training and validation metrics against the step."""
    names = [name for name in ("loss", "accuracy") if any(name in row for row in rows)] or ["loss"]
    figure = Figure(figsize=(5.5 * len(names), 4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for label, key, style in (("train", name, "-"), ("validation", f"validation_{name}", "o-")):
            logged = [row for row in rows if row.get(key) is not None]
            axes.plot([r["step"] for r in logged], [r[key] for r in logged], style, label=label)
        is_positive = all(row.get(name, 1) > 0 for row in rows)
        axes.set(
            xlabel="step", ylabel=name, yscale="log" if name == "loss" and is_positive else "linear"
        )
        axes.grid(alpha=0.3)
        axes.legend()
    _save(figure, path)


def sinusoid_adaptation(learner: Learner, params: Params, shots: int, path: Path) -> None:
    """Three unseen sinusoids, with the model's curve after it adapts to a few points."""

    def adapted_curve(key: jax.Array) -> tuple[Episode, jax.Array]:
        episode = Sinusoids(shots, 400)(key)
        adapted = learner.adapt(params, episode.support, key)
        return episode, learner.predict(params, adapted, episode.query.x)

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels, compiled = figure.subplots(1, 3, sharey=True), jax.jit(adapted_curve)
    for index, axes in enumerate(panels):
        (support, query), curve = jax.device_get(compiled(jax.random.key(index)))
        order = np.argsort(query.x[:, 0])
        axes.plot(query.x[order], query.y[order], color="0.7", linewidth=4, label="true")
        axes.plot(query.x[order], curve[order], label="adapted")
        axes.plot(support.x, support.y, "o", color="C3", label=f"{shots} support points")
        axes.set(xlabel="x")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    _save(figure, path)


def throughput(rates: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """A panel for each workload, with a bar of tasks a second for each contender."""
    columns = min(3, len(rates))
    rows, bars = -(-len(rates) // columns), max(map(len, rates.values()))
    figure = Figure(figsize=(4.5 * columns, 0.4 + rows * (1 + 0.3 * bars)), layout="constrained")
    for index, (workload, contenders) in enumerate(rates.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        colors = ["C0"] + ["0.65"] * (len(contenders) - 1)
        drawn = axes.barh(list(contenders), list(contenders.values()), color=colors)
        axes.bar_label(
            drawn, [f"{r:,.{0 if r >= 100 else 1}f}" for r in contenders.values()], padding=3
        )
        axes.set(title=workload, xticks=[], xlim=(0, 1.25 * max(contenders.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
