"""`metajax adapt`, and the opening of what it saves."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from metajax.cli import process
from metajax.cli.progress import counting
from metajax.cli.text import printable
from metajax.data import own
from metajax.data.columns import Columns
from metajax.data.unlabelled import read_texts
from metajax.errors import MetajaxError
from metajax.serving import sources, store
from metajax.serving.adapted import basis_for, gathered
from metajax.serving.classifier import Classifier
from metajax.serving.regressor import Regressor

_NAMES_SHOWN = 8


class Described(NamedTuple):
    """The arguments of --name and of --caption."""

    names: Sequence[str]
    captions: Sequence[str]

    def classifier(self, run: Path) -> Classifier:
        if all(self):
            raise MetajaxError("--name and --caption are two kinds of class. Choose one.")
        if not sources.is_run(run):
            raise MetajaxError(
                f"{run} is not a run. With --name or --caption, name a run's folder."
            )
        said = [text for each in self.names or self.captions for text in read_texts(each)]
        return Classifier.zero_shot(said if self.names else {text: text for text in said}, run)


def run(
    source: str | None,
    support: Path | None,
    described: Described,
    out: Path,
    remove: Sequence[str],
    headings: own.Headings,
    fine_tune: bool,
    seed: int,
    overwrite: bool,
) -> None:
    store.require_free(out, overwrite)
    if out.exists() and not store.is_saved(out):
        raise MetajaxError(f"{out} is not a classifier, so it is kept. Choose another --out.")
    is_change = source is not None and Path(source).is_file()
    if remove and not is_change:
        raise MetajaxError("--remove takes a class out of a saved classifier. Name that first.")
    if is_change and (seed or not fine_tune):
        raise MetajaxError("A saved classifier keeps its seed and its fine-tuning. Set neither.")
    if any(described) and (support or source is None):
        raise MetajaxError("--name and --caption take the place of --support, and need a run.")
    if support is None and not remove and not any(described):
        raise MetajaxError("There are no examples to adapt to. Say where they are with --support.")
    process.set_up()
    with counting() as show:
        model: Classifier | Regressor
        if any(described):
            model = described.classifier(Path(str(source)))
        elif is_change:
            before = Classifier.load(str(source))
            model = before.changed(support, remove=remove, headings=headings, progress=show)
        else:
            basis = basis_for(gathered(support), source, headings, fine_tune, None)
            kind = Regressor if sources.is_for_regression(basis) else Classifier
            model = kind.on(basis, support, None, headings, seed, show)
    model.save(out, overwrite)
    for line in _summary(model, out):
        print(printable(line))


def open_saved(path: Path) -> Classifier | Regressor:
    if sources.is_run(path):
        raise MetajaxError(
            f"{path} is a run, and has no classes yet. Make a classifier of it with metajax adapt, "
            "or for a contrastive run, give predict --name or --caption."
        )
    with store.reading(own.existing(path)) as (record, _):
        is_regressor = record["kind"] == Regressor.__name__
    return Regressor.load(path) if is_regressor else Classifier.load(path)


def _summary(model: Classifier | Regressor, out: Path) -> list[str]:
    def some(items: Sequence[str]) -> str:
        return ", ".join(items[:_NAMES_SHOWN]) + ", ..." * (len(items) > _NAMES_SHOWN)

    if isinstance(model, Classifier) and model.is_zero_shot:
        return [f"{len(model.classes)} classes: {some(model.classes)}", f"Saved {out}."]
    lines, figures = [], model.validation
    if isinstance(model, Classifier):
        counts = [f"{name} ({count})" for name, count in model.counts.items()]
        lines.append(f"{len(counts)} classes: {some(counts)}")
    if isinstance(model.preprocess, Columns) and model.preprocess.names:
        lines.append(f"Features: {some(model.preprocess.names)}")
    if not figures:
        lines.append("With one example a class, nothing can be cross-validated or calibrated.")
    else:
        figure = (
            f"accuracy {figures['accuracy']:.1%}"
            if "accuracy" in figures
            else f"RMSE {figures['rmse']:.4g}"
        )
        lines.append(f"Cross-validated {figure}, on {figures['examples']} held-out examples.")
    held = "the examples themselves" if model.keeps_inputs else "embeddings of the examples"
    return [*lines, f"Saved {out}, which holds {held}."]
