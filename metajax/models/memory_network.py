"""An LSTM that controls an external memory."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from metajax import ops
from metajax.errors import require_at_least
from metajax.models.dense import Dense
from metajax.models.memory_access import Access, Memory
from metajax.ops.recurrence import Product


class Weights(NamedTuple):
    entry: Dense
    feedback: jax.Array
    commands: Dense | None
    exit: Dense


class State(NamedTuple):
    """What carries over a step. `view` is the LSTM's output, followed by what the heads read."""

    view: jax.Array
    cell: jax.Array
    memory: Memory | None


@dataclasses.dataclass(frozen=True)
class MemoryNetwork:
    """At each step the LSTM commands a write, then a read. With no `access`, it is on its own."""

    inputs: int
    outputs: int
    units: int
    access: Access | None

    def __post_init__(self) -> None:
        require_at_least(1, inputs=self.inputs, outputs=self.outputs, units=self.units)

    def init(self, key: jax.Array) -> Weights:
        keys, access, commands = jax.random.split(key, 4), self.access, None
        if access:
            commands = Dense.draw(keys[2], self.units, access.heads * access.command_size)
        return Weights(
            Dense.draw(keys[0], self.inputs, 4 * self.units),
            Dense.draw(keys[1], self._view_size, 4 * self.units).kernel,
            commands,
            Dense.draw(keys[3], self._view_size, self.outputs),
        )

    def blank(self, weights: Weights) -> State:
        """The state before the first step."""
        dtype = weights.feedback.dtype
        memory = self.access.blank(dtype) if self.access else None
        return State(jnp.zeros(self._view_size, dtype), jnp.zeros(self.units, dtype), memory)

    def run(
        self, weights: Weights, state: State, x: jax.Array, mask: jax.Array | None = None
    ) -> tuple[State, jax.Array, dict[str, jax.Array]]:
        """Step through the rows of `x`, but for those where `mask` is false.

        Returns the last state, the outputs, and the "reads" and "writes" (steps, heads, rows).
        """

        def step(products: Sequence[Product], state: State, inputs: Any) -> tuple[State, Any]:
            entered, bias, is_real = inputs
            new = self._step(products, state, entered, bias, writes=True)
            if is_real is not None:
                new = jax.tree.map(lambda a, b: jnp.where(is_real, a, b), new, state)
            heads = {"reads": new.memory.reads, "writes": new.memory.writes} if new.memory else {}
            return new, (new.view, heads)

        # The first and last layers need no state, so they take all the steps in one product.
        entered, (kernels, bias) = weights.entry(x).astype(state.view.dtype), _recurrent(weights)
        biases = jnp.broadcast_to(bias, (len(x), len(bias)))
        state, (views, heads) = ops.recur(step, kernels, state, (entered, biases, mask))
        return state, weights.exit(views), heads

    def run_each(self, weights: Weights, x: jax.Array) -> dict[str, jax.Array]:
        """Run each of `x` (streams, steps, inputs) from blank, and join the results end to end.

        They are the "logits", and any "reads" and "writes".
        """

        def run(x: jax.Array) -> dict[str, jax.Array]:
            _, outputs, heads = self.run(weights, self.blank(weights), x)
            return {"logits": outputs, **heads}

        if len(x) == 1:
            return run(x[0])
        return {name: lax.collapse(a, 0, 2) for name, a in jax.vmap(run)(x).items()}

    def consult(self, weights: Weights, state: State, x: jax.Array) -> jax.Array:
        """The output for each row of `x` if it came next and nothing were written."""
        kernels, bias = _recurrent(weights)
        products = [functools.partial(jnp.tensordot, b=kernel, axes=1) for kernel in kernels]
        step = functools.partial(self._step, products, state, bias=bias, writes=False)
        return weights.exit(jax.vmap(step)(weights.entry(x)).view)

    @property
    def _view_size(self) -> int:
        return self.units + (self.access.heads * self.access.width if self.access else 0)

    def _step(
        self,
        products: Sequence[Product],
        state: State,
        entered: jax.Array,
        bias: jax.Array,
        writes: bool,
    ) -> State:
        access = self.access
        output, cell = ops.lstm_step(entered + products[0](state.view), state.cell)
        if access is None:
            return State(output, cell, None)

        def use(memory: Memory, commands: jax.Array) -> tuple[Memory, jax.Array]:
            memory = access.aim(access.write(memory, commands) if writes else memory, commands)
            return memory, ops.read_memory(memory.contents, memory.reads)

        # Redoing a write costs less than storing the several memories that it passes through.
        use = jax.checkpoint(use, prevent_cse=False)
        memory, read = use(state.memory, (products[1](output) + bias).reshape(access.heads, -1))
        return State(jnp.concatenate([output, read.ravel()]), cell, memory)


def _recurrent(weights: Weights) -> tuple[list[jax.Array], jax.Array]:
    """The kernels that each step multiplies by, and the bias of the commands."""
    if weights.commands is None:
        return [weights.feedback], jnp.zeros(0)
    return [weights.feedback, weights.commands.kernel], weights.commands.bias
