"""Checks that the sections of a config suit one another."""

from metajax.data.dataset import Dataset
from metajax.errors import MetajaxError
from metajax.runs.methods import METHODS, Method, parameters_of, takes_encoder
from metajax.runs.schema import Augment, Config


def require_fitting(config: Config, method: Method) -> None:
    """Refuse a config whose method cannot use its data, task or model."""
    name, data, model = config.learner["name"], config.data.name, config.model
    # An installed method may take any kind of episode.
    is_own = name in METHODS
    has_streams = any(task.sights for task in config.tested_tasks().values())
    if is_own and (data == "copy") != (name == "ntm"):
        raise MetajaxError(
            f"{name} cannot learn {data}: ntm and the copy task need each other. "
            "Start from the config ntm-copy, or change learner.name or data.name."
        )
    if is_own and has_streams and name != "mann":
        raise MetajaxError(f"{name} cannot learn from streams. Set task.sights=null, or use mann.")
    if has_streams and data == "omniglot-lake":
        raise MetajaxError("Lake's test runs are episodes, not streams. Set data.name=omniglot.")
    if model.centred_head and (takes_encoder(method) or model.name != "conv4"):
        raise MetajaxError(
            "Only a Conv-4 with a head, as maml has, can centre it. Set model.centred_head=false."
        )
    if model.frozen and not model.pretrained:
        raise MetajaxError("Only a pretrained encoder can be frozen. Set model.pretrained.")
    if "classes" in parameters_of(method) and config.data.augment.mirror_class:
        raise MetajaxError(
            "Pretraining would give a class and its mirror image one label. "
            "Set data.augment.mirror_class=false."
        )


def require_suited(config: Config, method: Method, dataset: Dataset) -> None:
    """Refuse a config that does not suit what its data turned out to be."""
    name, data = config.learner["name"], config.data.path or dataset.name
    if takes_encoder(method) and dataset.is_regression:
        raise MetajaxError(
            f"{name} classifies, and {data} is regression. Choose maml, or data with classes."
        )
    if len(dataset.shape) != 3 and config.data.augment != Augment():
        raise MetajaxError(f"Only images can be augmented, unlike {data}. Set data.augment={{}}.")
    if dataset.tasks and any(task.sights for task in config.tested_tasks().values()):
        raise MetajaxError(f"The tasks of {data} are not streams. Set task.sights=null.")
