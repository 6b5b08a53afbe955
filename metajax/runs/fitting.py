"""Checks that the sections of a config suit one another."""

from metajax.data import attributes, captions
from metajax.data.dataset import Dataset
from metajax.data.named import DESCRIBED
from metajax.errors import MetajaxError
from metajax.runs.methods import METHODS, Method, parameters_of, takes_encoder
from metajax.runs.schema import Augment, Config

# Tasks that only one method learns, with that method and its config.
_PARTNERS = {"copy": ("ntm", "ntm-copy"), "navigation": ("maml-rl", "maml-navigation")}


def require_fitting(config: Config, method: Method) -> None:
    """Refuse a config whose method cannot use its data, task or model."""
    name, data, model = config.learner["name"], config.data.name, config.model
    # An installed method may take any kind of episode.
    is_own = name in METHODS
    has_streams = any(task.sights for task in config.tested_tasks().values())
    for own_data, (own_method, start) in _PARTNERS.items():
        if is_own and (data == own_data) != (name == own_method):
            raise MetajaxError(
                f"{name} cannot learn {data}: {own_method} and the {own_data} task need each "
                f"other. Start from the config {start}, or change learner.name or data.name."
            )
    if ("describer" in parameters_of(method)) != (data in DESCRIBED):
        raise MetajaxError(
            f"{name} cannot learn {data}. A zero-shot learner needs descriptions, which "
            f"{', '.join(DESCRIBED)} have, and they need one. Change learner.name or data.name."
        )
    tasks = config.tested_tasks().values()
    has_pairs = config.task.train_pairs or any(task.pairs for task in tasks)
    if is_own and has_pairs and name not in ("arc", "siamese"):
        raise MetajaxError(
            f"{name} cannot judge pairs. Set task.pairs=false, or use arc or siamese."
        )
    has_captions = config.task.train_captions or any(task.captions for task in tasks)
    if is_own and has_captions and name != "contrastive":
        raise MetajaxError(
            f"{name} cannot match captions. Use contrastive, or ask for no captions."
        )
    if model.pretrained and data in ("ptb", "navigation", *attributes.NAMES):
        raise MetajaxError(f"No pretrained encoder reads {data}. Set model.pretrained=null.")
    if config.describer.pretrained and data not in captions.NAMES:
        raise MetajaxError(f"{data} has no captions. Set describer.pretrained=null.")
    if is_own and has_streams and name != "mann":
        raise MetajaxError(f"{name} cannot learn from streams. Set task.sights=null, or use mann.")
    if has_streams and data == "omniglot-lake":
        raise MetajaxError("Lake's test runs are episodes, not streams. Set data.name=omniglot.")
    if model.centred_head and (takes_encoder(method) or model.name != "conv4"):
        raise MetajaxError(
            "Only a Conv-4 with a head, as maml has, can centre it. Set model.centred_head=false."
        )
    for section, network in (("model", model), ("describer", config.describer)):
        if network.frozen and not network.pretrained:
            raise MetajaxError(
                f"Only a pretrained encoder can be frozen. Set {section}.pretrained."
            )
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
