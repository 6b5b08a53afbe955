"""The gradient-based methods, with their options as a config gives them."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import optax
from flax import nnx
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from metajax.gradients.inner_loop import Gradient
from metajax.learners.imaml import imaml
from metajax.learners.interface import Learner
from metajax.learners.lstm_meta_learner import lstm_meta_learner
from metajax.learners.maml import anil, maml
from metajax.learners.maml_plus_plus import maml_plus_plus
from metajax.learners.meta_sgd import meta_sgd
from metajax.learners.reptile import reptile

Optimizer = Literal["sgd", "momentum", "adam", "rmsprop"]

OPTIMIZERS: dict[str, Callable[[float], optax.GradientTransformation]] = {
    "sgd": optax.sgd,
    "momentum": lambda rate: optax.sgd(rate, momentum=0.9),
    "adam": optax.adam,
    # The Reptile paper's choice.
    "rmsprop": lambda rate: optax.adam(rate, b1=0.0),
}


def _shared(
    *,
    inner_learning_rate: PositiveFloat = 0.01,
    inner_steps: NonNegativeInt = 1,
    test_steps: NonNegativeInt | None = None,
    transductive: bool = False,
    adapt: str | list[str] | None = None,
    batch_size: PositiveInt | None = None,
) -> None:
    """The keys that all of these methods take, with their types and defaults."""


def _method(build: Callable[..., Learner]) -> Callable[..., Learner]:
    """Give `build(model, rate, ..., **shared)` the shared keys in its signature."""
    model, _, *own, _ = inspect.signature(build).parameters.values()
    signature = inspect.Signature([model, *own, *inspect.signature(_shared).parameters.values()])

    def method(*arguments: Any, **keys: Any) -> Learner:
        given = signature.bind(*arguments, **keys)
        given.apply_defaults()
        return build(rate=given.arguments.pop("inner_learning_rate"), **given.arguments)

    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


def _by_optimizer(learner: Callable[..., Learner]) -> Callable[..., Learner]:
    def build(
        model: nnx.Module,
        rate: float,
        inner_optimizer: Optimizer = "sgd",
        gradient: Gradient = "exact",
        **shared: Any,
    ) -> Learner:
        return learner(model, OPTIMIZERS[inner_optimizer](rate), gradient=gradient, **shared)

    return build


def _meta_sgd(
    model: nnx.Module, rate: float, gradient: Gradient = "exact", **shared: Any
) -> Learner:
    return meta_sgd(model, rate, gradient=gradient, **shared)


def _maml_plus_plus(
    model: nnx.Module,
    rate: float,
    anneal_updates: PositiveInt = 5000,
    first_order_updates: NonNegativeInt = 0,
    **shared: Any,
) -> Learner:
    return maml_plus_plus(
        model,
        rate,
        anneal_updates=anneal_updates,
        first_order_updates=first_order_updates,
        **shared,
    )


def _reptile(
    model: nnx.Module, rate: float, inner_optimizer: Optimizer = "sgd", **shared: Any
) -> Learner:
    return reptile(model, OPTIMIZERS[inner_optimizer](rate), **shared)


def _imaml(
    model: nnx.Module,
    rate: float,
    inner_optimizer: Optimizer = "sgd",
    strength: PositiveFloat = 2.0,
    solver_steps: PositiveInt = 5,
    **shared: Any,
) -> Learner:
    inner = OPTIMIZERS[inner_optimizer](rate)
    return imaml(model, inner, strength=strength, solver_steps=solver_steps, **shared)


def _lstm(
    model: nnx.Module,
    rate: float,
    gradient: Gradient = "first-order",
    units: PositiveInt = 20,
    **shared: Any,
) -> Learner:
    return lstm_meta_learner(model, rate, gradient=gradient, units=units, **shared)


GRADIENT_METHODS = {
    "anil": _method(_by_optimizer(anil)),
    "imaml": _method(_imaml),
    "lstm": _method(_lstm),
    "maml": _method(_by_optimizer(maml)),
    "mamlpp": _method(_maml_plus_plus),
    "metasgd": _method(_meta_sgd),
    "reptile": _method(_reptile),
}
