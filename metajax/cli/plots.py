"""Charts of measured figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from metajax.storage import replacing
from metajax.training.evaluate import Report, interval, is_accuracy


def learning_curves(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Training and validation metrics against the step."""
    names = ["loss", *(name for name in ("accuracy", "wrong_bits") if name in rows[-1])]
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
    save(figure, path)


def comparison(
    reports: Mapping[str, Report], differences: Mapping[str, Report], title: str, path: Path
) -> None:
    """Each run's score, and its paired difference from the first run, with 95% intervals."""
    first = next(iter(reports.values()))
    figure = Figure(figsize=(11, 1.5 + 0.45 * len(reports) + 3.5 * bool(first.by_sight())))
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(2 if first.by_sight() else 1, 2)
    scores = figure.add_subplot(grid[0, 0], xlabel=first.metric)
    paired = figure.add_subplot(grid[0, 1], xlabel="less the first run, paired", sharey=scores)
    for axes, shown in ((scores, reports), (paired, differences)):
        for row, name in enumerate(reports):
            if name in shown:
                axes.errorbar(
                    shown[name].value, row, xerr=shown[name].ci95, fmt="o", color=f"C{row}"
                )
        if is_accuracy(first.metric):
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    scores.set_yticks(range(len(reports)), list(reports), parse_math=False)
    scores.set_ylim(len(reports) - 0.5, -0.5)
    paired.axvline(0, color="0.3", linewidth=1)
    paired.tick_params(labelleft=False)
    if first.by_sight():
        plot_sights(figure.add_subplot(grid[1, :]), reports)
    figure.suptitle(title, parse_math=False)
    save(figure, path)


def plot_sights(axes: Axes, reports: Mapping[str, Report]) -> None:
    """Accuracy against how often a class has come in its stream, with 95% intervals."""
    lines = []
    for report in reports.values():
        sights = report.by_sight()
        means, errors = zip(*((a.mean(), interval(a)) for a in sights.values()), strict=True)
        lines.append(axes.errorbar(list(sights), means, errors, fmt="o-"))
    axes.set(xlabel="sight of a class", ylabel="accuracy", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(reports)).get_texts():
        text.set_parse_math(False)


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
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)
