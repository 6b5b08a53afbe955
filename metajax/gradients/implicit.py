"""The derivative of a minimum, which does not depend on the way there."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.tree_util import Partial

from metajax.episode import PyTree
from metajax.errors import MetajaxError, require_at_least
from metajax.gradients.recomputation import gradient_of

# A direction this much flatter than expected would send the solution far away.
_FLAT = 0.01


@dataclasses.dataclass(frozen=True)
class Implicit:
    """Differentiate an inner loop as if it had converged, by conjugate gradient.

    Attributes:
        steps: The most Hessian products to take.
        curvature: The least curvature to expect of the loss, such as the strength of its
            penalty. The solver stops at a direction with less than a hundredth of it. If that is
            the first direction, it takes the Hessian to be `curvature` times the identity.
    """

    steps: int = 5
    curvature: float = 1.0

    def __post_init__(self) -> None:
        require_at_least(1, steps=self.steps)
        if not 0 < self.curvature < math.inf:
            raise MetajaxError(f"The curvature must be a number above 0, not {self.curvature}.")

    def solve(self, product: Callable[[PyTree], PyTree], target: PyTree) -> PyTree:
        """Approach the `x` for which `product(x) == target`."""
        dot, add = optax.tree.vdot, optax.tree.add_scale

        def iterate(index: jax.Array, carry: Any) -> Any:
            x, residual, direction, has_stopped = carry
            bent, error = product(direction), dot(residual, residual)
            bend = dot(direction, bent)
            has_stopped |= bend <= _FLAT * self.curvature * dot(direction, direction)
            rate = jnp.where(has_stopped, 0, error / jnp.where(has_stopped, 1, bend))
            x = add(x, jnp.where(has_stopped & (index == 0), 1 / self.curvature, rate), direction)
            residual = add(residual, -rate, bent)
            kept = jnp.where(has_stopped, 0, dot(residual, residual) / error)
            return x, residual, add(residual, kept, direction), has_stopped

        start = (optax.tree.zeros_like(target), target, target, jnp.array(False))
        return lax.fori_loop(0, self.steps, iterate, start)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def as_minimum(solver: Implicit, step: int, loss: Partial, weights: PyTree) -> PyTree:
    """`weights`, which move with the inputs of `loss` so that its gradient stays the same."""
    return weights


@as_minimum.defjvp
def _follow(solver: Implicit, step: int, primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    (loss, weights), index = primals, jnp.int32(step)
    _, pull = jax.vjp(lambda weights: gradient_of(loss, weights, index), weights)
    _, push = jax.jvp(lambda loss: gradient_of(loss, weights, index), (loss,), (tangents[0],))
    moved = lax.custom_linear_solve(lambda v: pull(v)[0], push, solver.solve, symmetric=True)
    return as_minimum(solver, step, loss, weights), jax.tree.map(jnp.negative, moved)
