"""The pure model that learners work with."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from metajax.episode import PyTree, count_rows, join_rows
from metajax.models.split_rows import Outcome, Run, split_rows
from metajax.ops.fast_path import fast_path

Normalization = Literal["stored", "batch", "running"]


class Params(NamedTuple):
    """All that a learner has learned: `weights` get gradients, and `state` gets none."""

    weights: PyTree
    state: PyTree = None


class Extended(NamedTuple):
    """A model's weights or state, with what a learner has added to them."""

    model: PyTree
    added: PyTree


def extend(model: Params, added: Params) -> Params:
    """Join a model's parameters and a learner's. Where it adds None, they stay the model's."""
    return Params(*(a if b is None else Extended(a, b) for a, b in zip(model, added, strict=True)))


def separate(params: Any) -> tuple[Params, Params]:
    """Undo `extend`, on anything with `weights` and `state`."""
    parts = [p if isinstance(p, Extended) else (p, None) for p in (params.weights, params.state)]
    model, added = zip(*parts, strict=True)
    return Params(*model), Params(*added)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Initial parameters and a pure function of them.

    `apply(params, x, *, train, key, mask)` returns the outputs for a batch. `train` turns on
    dropout, with `key`. `mask` marks the rows to take batch statistics over; where it is None,
    use stored statistics unless `train` is true.

    A function that keeps state, such as running statistics, passes `params` as
    `Params(weights, state)`. It is then given a `Params` and returns `(outputs, new_state)`.

    `splits_rows` promises that rows meet only in Flax's batch-norm layers and that nothing is
    drawn at random. A module makes that promise by an attribute of the same name.
    """

    params: PyTree
    apply: Callable[..., Any]
    splits_rows: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def initial(self) -> Params:
        """The model's own parameters, as a `Params`."""
        params = self.params if isinstance(self.params, Params) else Params(self.params)
        return jax.tree.map(jnp.asarray, params)

    def run(
        self,
        params: Params,
        x: PyTree,
        *,
        normalization: Normalization,
        key: jax.Array | None = None,
        mask: jax.Array | None = None,
    ) -> tuple[PyTree, PyTree]:
        """Return the outputs and the new state. Dropout is on only if there is a `key`.

        "stored" normalises with the statistics in `params`. "batch" and "running" use those of
        the rows in `mask`; "running" also moves the stored ones towards them.
        """
        if normalization == "stored":
            mask = None
        elif mask is None:
            mask = jnp.ones(count_rows(x), bool)
        # A function may split its key even when it has no use for the parts.
        usable_key = jax.random.key(0) if key is None else key
        options = {"train": key is not None, "key": usable_key, "mask": mask}
        if isinstance(self.params, Params):
            return fast_path(lambda: self.apply(params, x, **options))
        return fast_path(lambda: self.apply(params.weights, x, **options)), params.state

    def measure(
        self, params: Params, x: PyTree, mask: jax.Array | None, key: jax.Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """The outputs for `x`, and its differentiable batch statistics for `run_measured`."""

        def outputs(mask: jax.Array) -> PyTree:
            return self.run(params, x, normalization="batch", key=key, mask=mask)[0]

        # A plain function has no layers to ask, so keep the rows and show them to it again.
        mask = jnp.ones(count_rows(x), bool) if mask is None else mask
        jaxpr = jax.make_jaxpr(lambda mask: (outputs(mask), None)[1])(mask).jaxpr
        reads_mask = any(v is jaxpr.invars[0] for step in jaxpr.eqns for v in step.invars)
        return outputs(mask), (params.state, (x, mask) if reads_mask else None)

    def run_measured(
        self, weights: PyTree, measured: PyTree, x: PyTree, key: jax.Array | None = None
    ) -> PyTree:
        """The outputs for `x`, normalised with the statistics that `measure` captured."""
        state, rows = measured
        if rows is None:
            return self.run(Params(weights, state), x, normalization="stored", key=key)[0]
        both, mask = join_rows(rows[0], x), jnp.pad(rows[1], (0, count_rows(x)))
        outputs, _ = self.run(
            Params(weights, state), both, normalization="batch", key=key, mask=mask
        )
        return jax.tree.map(lambda a: a[len(rows[1]) :], outputs)

    def on_rows(self, run: Run, weights: PyTree, x: PyTree, mask: jax.Array | None) -> Outcome:
        """`run(weights, x, mask)`, on spare devices too if this model allows it."""
        return split_rows(run, weights, x, mask) if self.splits_rows else run(weights, x, mask)


@dataclasses.dataclass(frozen=True, eq=False)
class FlaxModel(Model):
    """A model made from a Flax module, whose `apply` also takes `normalization`.

    Attributes:
        restore: Turns trained or adapted parameters back into what Flax expects: a new NNX
            module, or a dictionary of Linen variables.
        output_size: The module's attribute of this name: the values in one row's output.
    """

    restore: Callable[[Any], Any]
    output_size: int | None = None

    def run(
        self,
        params: Params,
        x: PyTree,
        *,
        normalization: Normalization,
        key: jax.Array | None = None,
        mask: jax.Array | None = None,
    ) -> tuple[PyTree, PyTree]:
        options = {"train": key is not None, "key": key, "mask": mask}
        return fast_path(lambda: self.apply(params, x, normalization=normalization, **options))

    def measure(
        self, params: Params, x: PyTree, mask: jax.Array | None, key: jax.Array | None = None
    ) -> tuple[PyTree, PyTree]:
        return self.run(params, x, normalization="batch", key=key, mask=mask)

    def run_measured(
        self, weights: PyTree, measured: PyTree, x: PyTree, key: jax.Array | None = None
    ) -> PyTree:
        return self.run(Params(weights, measured), x, normalization="stored", key=key)[0]


def default_normalization(train: bool, mask: jax.Array | None) -> Normalization:
    """The normalisation that `apply`'s own arguments ask for."""
    return "running" if train else "stored" if mask is None else "batch"


def mode_arguments(call: Callable[..., Any], train: bool) -> dict[str, Any]:
    """The keyword arguments by which a module's `__call__` asks whether it is training."""
    usual = {"train": train, "training": train, "is_training": train, "deterministic": not train}
    accepted = inspect.signature(call).parameters
    return {name: value for name, value in usual.items() if name in accepted}


def declarations(module: Any) -> dict[str, Any]:
    """What a module says of itself, as fields of `FlaxModel`."""
    return {
        name: getattr(module, name)
        for name in ("splits_rows", "output_size")
        if hasattr(module, name)
    }
