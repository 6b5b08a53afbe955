"""Pictures of a trained learner at work on test episodes."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from metajax.cli.plots import plot_sights, save
from metajax.data import Sinusoids, goals
from metajax.data.images import Framing
from metajax.data.samplers import sample
from metajax.episode import Episode, Pairs, Stream
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.runs.experiment import Experiment
from metajax.training.evaluate import Report

_MOST_CLASSES, _MOST_A_CLASS = 20, 5
_IN_USE = 0.1


def draw_all(
    experiment: Experiment, params: Params, reports: Mapping[str, Report], folder: Path
) -> None:
    """Save each picture that suits the run's learner and tests."""
    learner, config, key = experiment.learner, experiment.config, jax.random.key(0)
    if experiment.dataset.name == "sinusoid":
        sinusoid_adaptation(learner, params, config.task.shots, folder / "adaptation.png")
    if experiment.dataset.name == "navigation":
        navigation_paths(learner, params, folder / "paths.png")
    if (
        experiment.dataset.is_regression
        or experiment.dataset.tasks
        or experiment.signature.describer
    ):
        return
    # The main task comes last, so that it is the one drawn of its kind.
    tasks = reversed(config.tested_tasks().values())
    kinds = {
        type(drawn): drawn for drawn in (sample(experiment.test_sampler(t), key) for t in tasks)
    }
    if Episode in kinds and isinstance(experiment.dataset.preprocess, Framing):
        episode_predictions(learner, params, kinds[Episode], folder / "episode.png")
    if Pairs in kinds and learner.trace:
        traced = jax.device_get(jax.jit(learner.trace)(params, kinds[Pairs], key))
        if "windows" in traced:
            glimpses(jax.device_get(kinds[Pairs]), traced, folder / "glimpses.png")
    if Stream in kinds and learner.trace:
        traced = jax.device_get(jax.jit(learner.trace)(params, kinds[Stream], key))
        if "reads" in traced:
            memory_use(kinds[Stream], traced, folder / "memory.png")
    if reports[""].by_sight():
        figure = Figure(figsize=(5.5, 4), layout="constrained")
        plot_sights(figure.add_subplot(), {config.learner["name"]: reports[""]})
        save(figure, folder / "sights.png")


def episode_predictions(learner: Learner, params: Params, episode: Episode, path: Path) -> None:
    """A column for each class: its support images, then its queries with their answers."""

    def probabilities(params: Params, episode: Episode) -> jax.Array:
        adapted = learner.adapt(params, episode.support, jax.random.key(0))
        return jax.nn.softmax(learner.predict(params, adapted, episode.query.x))

    (support, query), shares = jax.device_get((episode, jax.jit(probabilities)(params, episode)))
    columns = min(shares.shape[1], _MOST_CLASSES)
    shots, queries = (min(int(np.sum(part.y == 0)), _MOST_A_CLASS) for part in (support, query))
    figure = Figure(figsize=(max(5, 0.9 * columns), 0.5 + 1.05 * (shots + queries)))
    figure.set_layout_engine("constrained")
    grid = figure.subplots(shots + queries, columns, subplot_kw={"xticks": [], "yticks": []})
    for label in range(columns):
        grid[0, label].set_title(f"class {label + 1}", fontsize=9)
        for axes, image in zip(grid[:shots, label], support.x[support.y == label], strict=False):
            axes.imshow(image, cmap="gray_r", vmin=0, vmax=1)
        for axes, row in zip(grid[shots:, label], np.flatnonzero(query.y == label), strict=False):
            answer = shares[row].argmax()
            color = "C0" if answer == label else "C3"
            axes.imshow(query.x[row], cmap="gray_r", vmin=0, vmax=1)
            axes.set_title(f"→ {answer + 1}, {shares[row, answer]:.0%}", fontsize=9, color=color)
            axes.spines[:].set(color=color, linewidth=1 if answer == label else 3)
    for axes, part in zip(grid[:, 0], ["support"] * shots + ["query"] * queries, strict=True):
        axes.set_ylabel(part)
    right = np.sum(shares.argmax(1) == query.y)
    figure.suptitle(f"A test episode: {right} of {len(query.y)} queries right")
    save(figure, path)


def memory_use(stream: Stream, traced: Mapping[str, np.ndarray], path: Path) -> None:
    """A stream's targets and outputs, above the rows that the heads wrote and read at each step."""
    panels = {"inputs": stream.x} if stream.x.ndim == 2 else {}
    panels["targets"] = traced.get("targets", stream.y)
    panels["outputs"] = traced["probabilities"]
    weightings = {name: traced[name].sum(1) for name in ("writes", "reads")}
    is_used = np.maximum(*weightings.values()) > _IN_USE
    rows = sorted(np.flatnonzero(is_used.any(0)), key=lambda row: is_used[:, row].argmax())
    panels |= {name: weights[:, rows or slice(None)] for name, weights in weightings.items()}

    figure = Figure(figsize=(8, 9), layout="constrained")
    heights = [3 if name in weightings else 1 for name in panels]
    column: list[Axes] = figure.subplots(len(panels), sharex=True, height_ratios=heights)
    for axes, (name, values) in zip(column, panels.items(), strict=True):
        image = axes.imshow(values.T, aspect="auto", cmap="Blues", vmin=0, vmax=1)
        image.set_interpolation("nearest")
        axes.set(
            ylabel=f"{name}, by row in order of use" if name in weightings else name, yticks=[]
        )
    column[-1].set_xlabel("step")
    figure.colorbar(image, ax=column, shrink=0.4)
    save(figure, path)


def glimpses(pairs: Pairs, traced: Mapping[str, np.ndarray], path: Path) -> None:
    """A row for each of a few pairs: where each glimpse fell, and the verdict."""
    rows = [row for same in (True, False) for row in np.flatnonzero(pairs.same == same)[:3]]
    steps = traced["windows"].shape[1]
    figure = Figure(figsize=(max(4, 1.1 * steps), 0.4 + 1.25 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), steps, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, panels in zip(rows, grid, strict=True):
        panels[0].set_ylabel("same" if pairs.same[row] else "different")
        for step, axes in enumerate(panels):
            x, y, zoom = traced["windows"][row, step]
            half = 1 - abs(zoom)
            axes.imshow(pairs[step % 2][row], cmap="gray_r", vmin=0, vmax=1, extent=(-1, 1, 1, -1))
            axes.add_patch(
                Rectangle((x - half, y - half), 2 * half, 2 * half, fill=False, color="C3")
            )
        panels[-1].set_title(f"{traced['probabilities'][row, -1]:.0%} same", fontsize=9)
    figure.suptitle("Glimpses, alternating between two images")
    save(figure, path)


def navigation_paths(learner: Learner, params: Params, path: Path) -> None:
    """For three unseen goals, some paths before adapting, after one step and after the last."""
    assert learner.trace
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    panels, compiled = figure.subplots(1, 3, sharex=True, sharey=True), jax.jit(learner.trace)
    for index, axes in enumerate(panels):
        goal_key, key = jax.random.split(jax.random.key(index))
        positions = np.asarray(compiled(params, goals(goal_key), key)["observations"])
        last = len(positions) - 1
        styles = {0: ("0.7", "before adapting"), last: ("C0", f"after {last} steps")}
        for step, (color, label) in sorted((styles | {1: ("C1", "after 1 step")}).items()):
            lines = axes.plot(*positions[step, :, :5].transpose(2, 0, 1), color=color, linewidth=1)
            lines[0].set_label(label)
        axes.plot(*goals(goal_key), "*", color="C3", markersize=14, label="goal")
        axes.set(xlim=(-0.7, 0.7), ylim=(-0.7, 0.7), aspect="equal")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    save(figure, path)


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
    save(figure, path)
