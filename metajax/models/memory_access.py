"""The ways that a controller's commands can write and read a memory."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metajax import ops
from metajax.errors import MetajaxError, require_at_least


class Memory(NamedTuple):
    """The rows' contents, each head's last weighting, and each row's recent use."""

    contents: jax.Array
    reads: jax.Array
    writes: jax.Array
    usage: jax.Array


@dataclasses.dataclass(frozen=True)
class Access:
    """`heads` read heads, and as many write heads, on `rows` rows of `width` values."""

    rows: int
    width: int
    heads: int

    def __post_init__(self) -> None:
        require_at_least(1, rows=self.rows, width=self.width, heads=self.heads)
        if self.heads > self.rows:
            raise MetajaxError(f"{self.heads} heads need at least as many rows, not {self.rows}.")

    @property
    def command_size(self) -> int:
        """How many values the controller sends to each pair of heads."""
        raise NotImplementedError

    def write(self, memory: Memory, commands: jax.Array) -> Memory:
        raise NotImplementedError

    def aim(self, memory: Memory, commands: jax.Array) -> Memory:
        """Move the read heads."""
        raise NotImplementedError

    def blank(self, dtype: jnp.dtype) -> Memory:
        # Each head starts on a row. From uniform weightings, all rows would stay alike.
        start = jnp.eye(self.heads, self.rows, dtype=dtype)
        contents = jnp.zeros((self.width, self.rows), dtype)
        return Memory(contents, start, start, jnp.zeros(self.rows, dtype))


@dataclasses.dataclass(frozen=True)
class TuringAccess(Access):
    """The Neural Turing Machine's: address by content and by location, then erase and add.

    Attributes:
        gate_bias: Added to the gate that chooses content over a head's last location.
        advance_bias: Added to a write head's preference for moving one row on.
    """

    gate_bias: float = 0.0
    advance_bias: float = 0.0

    @property
    def command_size(self) -> int:
        return 2 * self._address_size + 2 * self.width

    def write(self, memory: Memory, commands: jax.Array) -> Memory:
        cuts = np.cumsum([self._address_size, self._address_size, self.width])
        _, address, erase, add = jnp.split(commands, cuts, 1)
        writes = self._address(memory.contents, memory.writes, address, self.advance_bias)
        contents = ops.write_memory(memory.contents, writes, jax.nn.sigmoid(erase), jnp.tanh(add))
        return memory._replace(contents=contents, writes=writes)

    def aim(self, memory: Memory, commands: jax.Array) -> Memory:
        address = commands[:, : self._address_size]
        return memory._replace(reads=self._address(memory.contents, memory.reads, address, 0.0))

    @property
    def _address_size(self) -> int:
        return self.width + 6

    def _address(
        self, contents: jax.Array, before: jax.Array, commands: jax.Array, advance: float
    ) -> jax.Array:
        keys, shifts, scalars = jnp.split(commands, [self.width, self.width + 3], 1)
        strengths, gates, powers = scalars.T
        weights = ops.content_weights(contents, jnp.tanh(keys), jax.nn.softplus(strengths))
        weights = ops.interpolate(weights, before, jax.nn.sigmoid(gates + self.gate_bias))
        weights = ops.shift_weights(
            weights, jax.nn.softmax(shifts + advance * (jnp.arange(3) == 2))
        )
        return ops.sharpen(weights, 1 + jax.nn.softplus(powers))


@dataclasses.dataclass(frozen=True)
class LeastUsedAccess(Access):
    """MANN's: read by content, and write to the row last read or to the least used.

    Attributes:
        decay: The share of a row's usage that is left after a step.
    """

    decay: float = 0.99

    @property
    def command_size(self) -> int:
        return 2 * self.width + 2

    def write(self, memory: Memory, commands: jax.Array) -> Memory:
        add, gates = jnp.tanh(commands[:, self.width + 1 : -1]), jax.nn.sigmoid(commands[:, -1])
        contents, writes = ops.write_least_used(
            memory.contents, memory.usage, memory.reads, gates, add
        )
        return memory._replace(contents=contents, writes=writes)

    def aim(self, memory: Memory, commands: jax.Array) -> Memory:
        # A softmax of bare cosines is too flat to single out a row, so heads set a strength.
        strengths = 10 * jax.nn.softplus(commands[:, self.width])
        reads = ops.content_weights(memory.contents, jnp.tanh(commands[:, : self.width]), strengths)
        usage = self.decay * memory.usage + jnp.sum(reads + memory.writes, 0)
        return memory._replace(reads=reads, usage=jax.lax.stop_gradient(usage))
