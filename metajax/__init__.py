"""Meta-learning and few-shot learning in JAX, with fast exact meta-gradients.

Names load on first use, so importing the package is instant and changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metajax import data, models, ops, pretrained, testing
    from metajax.environment import Environment
    from metajax.episode import Captioned, Episode, Examples, Pairs, Stream
    from metajax.errors import Diverged, Interrupted, MetajaxError
    from metajax.gradients.implicit import Implicit
    from metajax.gradients.inner_loop import inner_loop
    from metajax.learners.arc import arc
    from metajax.learners.baseline import baseline
    from metajax.learners.contrastive import contrastive
    from metajax.learners.embedding import on_embeddings
    from metajax.learners.fine_tuning import fine_tuned
    from metajax.learners.imaml import imaml
    from metajax.learners.interface import Aux, Learner
    from metajax.learners.lstm_meta_learner import lstm_meta_learner
    from metajax.learners.maml import anil, maml
    from metajax.learners.maml_plus_plus import maml_plus_plus
    from metajax.learners.maml_rl import maml_rl
    from metajax.learners.mann import mann
    from metajax.learners.matching import matching_net
    from metajax.learners.meta_net import meta_net
    from metajax.learners.meta_sgd import meta_sgd
    from metajax.learners.ntm import ntm
    from metajax.learners.proto_maml import proto_maml
    from metajax.learners.protonet import protonet
    from metajax.learners.reptile import reptile
    from metajax.learners.siamese import siamese
    from metajax.learners.triplet import triplet
    from metajax.learners.zero_shot import zero_shot
    from metajax.models.from_linen import from_linen
    from metajax.models.from_nnx import from_nnx
    from metajax.models.model import Model, Params
    from metajax.serving.classifier import Classifier, Prediction
    from metajax.serving.regressor import Regressor
    from metajax.training.devices import use_all_cores
    from metajax.training.evaluate import Report, evaluate
    from metajax.training.fit import Result, fit
    from metajax.training.meta_gradient import meta_gradient
    from metajax.training.plan import Plan

__version__ = "0.1.0"

__all__ = [
    "Aux",
    "Captioned",
    "Classifier",
    "Diverged",
    "Environment",
    "Episode",
    "Examples",
    "Implicit",
    "Interrupted",
    "Learner",
    "MetajaxError",
    "Model",
    "Pairs",
    "Params",
    "Plan",
    "Prediction",
    "Regressor",
    "Report",
    "Result",
    "Stream",
    "anil",
    "arc",
    "baseline",
    "contrastive",
    "data",
    "evaluate",
    "fine_tuned",
    "fit",
    "from_linen",
    "from_nnx",
    "imaml",
    "inner_loop",
    "lstm_meta_learner",
    "maml",
    "maml_plus_plus",
    "maml_rl",
    "mann",
    "matching_net",
    "meta_gradient",
    "meta_net",
    "meta_sgd",
    "models",
    "ntm",
    "on_embeddings",
    "ops",
    "pretrained",
    "proto_maml",
    "protonet",
    "reptile",
    "siamese",
    "testing",
    "triplet",
    "use_all_cores",
    "zero_shot",
]

_MODULES = {
    "environment": ("Environment",),
    "episode": ("Captioned", "Episode", "Examples", "Pairs", "Stream"),
    "errors": ("Diverged", "Interrupted", "MetajaxError"),
    "gradients.implicit": ("Implicit",),
    "gradients.inner_loop": ("inner_loop",),
    "learners.arc": ("arc",),
    "learners.baseline": ("baseline",),
    "learners.contrastive": ("contrastive",),
    "learners.embedding": ("on_embeddings",),
    "learners.fine_tuning": ("fine_tuned",),
    "learners.interface": ("Aux", "Learner"),
    "learners.imaml": ("imaml",),
    "learners.lstm_meta_learner": ("lstm_meta_learner",),
    "learners.maml": ("anil", "maml"),
    "learners.maml_plus_plus": ("maml_plus_plus",),
    "learners.maml_rl": ("maml_rl",),
    "learners.mann": ("mann",),
    "learners.matching": ("matching_net",),
    "learners.meta_net": ("meta_net",),
    "learners.meta_sgd": ("meta_sgd",),
    "learners.ntm": ("ntm",),
    "learners.proto_maml": ("proto_maml",),
    "learners.protonet": ("protonet",),
    "learners.reptile": ("reptile",),
    "learners.siamese": ("siamese",),
    "learners.triplet": ("triplet",),
    "learners.zero_shot": ("zero_shot",),
    "models.from_linen": ("from_linen",),
    "models.from_nnx": ("from_nnx",),
    "models.model": ("Model", "Params"),
    "serving.classifier": ("Classifier", "Prediction"),
    "serving.regressor": ("Regressor",),
    "training.devices": ("use_all_cores",),
    "training.evaluate": ("Report", "evaluate"),
    "training.fit": ("Result", "fit"),
    "training.meta_gradient": ("meta_gradient",),
    "training.plan": ("Plan",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'metajax' has no attribute {name!r}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"metajax.{module}"), name)
    return importlib.import_module(f"metajax.{name}")


def __dir__() -> list[str]:
    return __all__
