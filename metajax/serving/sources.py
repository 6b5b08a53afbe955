"""Chooses the basis that a name, a run or a learner stands for, and restores a stored one."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax

from metajax import pretrained
from metajax.data.columns import Columns
from metajax.data.preprocessing import Kind, Preprocess, preprocess_from
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError
from metajax.learners.interface import Learner
from metajax.models.model import Params
from metajax.serving.basis import Basis
from metajax.serving.described import OnDescriptions
from metajax.serving.frozen import OnEncoder, OnNumbers
from metajax.serving.learned import OnLearner
from metajax.serving.tuned import OnTunedEncoder

# A run's folder, an encoder or its name, or a learner with its parameters.
Source = str | os.PathLike[str] | pretrained.Encoder | tuple[Learner, Params] | None

_USUAL = {"text": pretrained.TEXT_ENCODER, "images": pretrained.IMAGE_ENCODER}


def opened(source: Source, kind: Kind | None, fine_tune: bool, preprocess: Any) -> Basis:
    """The basis for `source`, or without one the usual basis for inputs of this `kind`.

    Where nothing fixes the `preprocess` and none is given, the caller must set it.
    """
    if not issubclass(type(preprocess), Preprocess | None):
        raise MetajaxError(
            "A classifier stores its preprocessing, so that cannot be any function. Pass a "
            "metajax.data.Framing or Columns, or an encoder's preprocess."
        )
    source = _USUAL.get(kind or "") if source is None else source
    if source is None:
        return OnNumbers(preprocess)
    if isinstance(source, str | os.PathLike):
        if is_run(folder := Path(source).expanduser()):
            return _of_run(folder)
        source = pretrained.load(source)
    if isinstance(source, pretrained.Encoder):
        is_tuned = fine_tune and isinstance(source.preprocess, Tokenizing)
        return (OnTunedEncoder if is_tuned else OnEncoder)(source[0], preprocess or source[1])
    if not (isinstance(source, tuple) and isinstance(source[0], Learner)):
        raise MetajaxError(
            f"Cannot adapt a {type(source).__name__}. Pass as using= a run's folder, an encoder's "
            "name, or (learner, params)."
        )
    return OnLearner(*source, preprocess)


def restored(record: dict[str, Any], preprocess_record: Any, learner: Learner | None) -> Basis:
    """A basis of the stored shape, whose weights are still to be filled in."""
    preprocess: Preprocess = preprocess_from(preprocess_record)
    if record["kind"] == "numbers":
        return OnNumbers(preprocess)
    if "architecture" in record:
        kinds: dict[str, Any] = {"encoder": OnEncoder, "tuned encoder": OnTunedEncoder}
        return kinds[record["kind"]](pretrained.blank(record["architecture"]), preprocess)
    if record["run"]:
        learner = _learner_of(record["run"])
    elif learner is None:
        raise MetajaxError(
            "This was made from a learner in your own code. Open it from Python, and pass the "
            "same learner: Classifier.load(path, learner)."
        )
    like = jax.eval_shape(learner.init, jax.random.key(0))
    kind = {"learner": OnLearner, "descriptions": OnDescriptions}[record["kind"]]
    return kind(learner, like, preprocess, record["run"])


def is_run(folder: Path) -> bool:
    """Whether training wrote `folder`, without the imports that opening it needs."""
    return (folder / "versions.json").is_file()


def _of_run(path: Path) -> Basis:
    # Only a run needs these, and `predict` should not wait for them otherwise.
    from metajax.runs.folder import RunFolder
    from metajax.training.fit import load_best

    folder = RunFolder(path)
    config, signature = folder.config(), folder.signature()
    if signature.preprocess is None:
        raise MetajaxError(f"{path} learned {config.data.name}, not labels. Choose another run.")
    # The paths of the data and the encoder are not needed again, and may be private.
    settings = config.model_dump(include={"seed", "task", "model", "describer", "learner"})
    settings["model"]["pretrained"] = settings["describer"]["pretrained"] = None
    settings["data"] = {"templates": config.data.templates}
    if "transductive" in settings["learner"]:
        settings["learner"]["transductive"] = False
    # The classifier stores a tokenizer itself. Only whole words decide the model's size.
    spared = {} if config.model.name == "words" else {"preprocess": None}
    run = {"config": settings, "signature": signature.record() | spared}
    learner = _learner_of(run)
    params, _ = load_best(path, learner.init(jax.random.key(0)))
    return OnLearner(learner, params, signature.preprocess, run)


def _learner_of(run: dict[str, Any]) -> Learner:
    from metajax.runs.building import build_learner
    from metajax.runs.schema import Config, validated
    from metajax.runs.signature import Signature

    return build_learner(validated(Config, run["config"]), Signature.from_record(run["signature"]))


def is_for_regression(basis: Basis) -> bool:
    run = basis.record().get("run")
    return bool(run and run["signature"]["targets"])


def settle_columns(basis: Basis, inputs: Any) -> None:
    """Give a basis for numbers the shape of `inputs` if it has none, and their columns' names."""
    if basis.preprocess is None:
        basis.preprocess = Columns.like(inputs)
    elif isinstance(basis.preprocess, Columns) and not basis.preprocess.names:
        basis.preprocess = dataclasses.replace(basis.preprocess, names=Columns.like(inputs).names)
