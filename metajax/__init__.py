"""Meta-learning and few-shot learning in JAX, with fast exact meta-gradients.

Names load on first use, so importing the package is instant and changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metajax import data, models, ops, testing
    from metajax.episode import Episode, Examples
    from metajax.errors import Diverged, Interrupted, MetajaxError
    from metajax.gradients.inner_loop import inner_loop
    from metajax.learners.interface import Aux, Learner
    from metajax.learners.maml import maml
    from metajax.learners.protonet import protonet
    from metajax.models.from_linen import from_linen
    from metajax.models.from_nnx import from_nnx
    from metajax.models.model import Model, Params
    from metajax.training.devices import use_all_cores
    from metajax.training.evaluate import Report, evaluate
    from metajax.training.fit import Result, fit
    from metajax.training.meta_gradient import meta_gradient
    from metajax.training.plan import Plan

__version__ = "0.1.0"

__all__ = [
    "Aux",
    "Diverged",
    "Episode",
    "Examples",
    "Interrupted",
    "Learner",
    "MetajaxError",
    "Model",
    "Params",
    "Plan",
    "Report",
    "Result",
    "data",
    "evaluate",
    "fit",
    "from_linen",
    "from_nnx",
    "inner_loop",
    "maml",
    "meta_gradient",
    "models",
    "ops",
    "protonet",
    "testing",
    "use_all_cores",
]

_MODULES = {
    "episode": ("Episode", "Examples"),
    "errors": ("Diverged", "Interrupted", "MetajaxError"),
    "gradients.inner_loop": ("inner_loop",),
    "learners.interface": ("Aux", "Learner"),
    "learners.maml": ("maml",),
    "learners.protonet": ("protonet",),
    "models.from_linen": ("from_linen",),
    "models.from_nnx": ("from_nnx",),
    "models.model": ("Model", "Params"),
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
