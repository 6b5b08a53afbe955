"""Samplers of `Stream`s, for learners with a memory."""

import dataclasses

import jax
import jax.numpy as jnp

from metajax.data.draws import static
from metajax.data.samplers import as_pytree
from metajax.episode import Sampler, Stream, pooled
from metajax.errors import MetajaxError, require_at_least


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shuffled:
    """Draws an episode, and streams it. `shuffled` makes one."""

    episodes: Sampler
    parts: int = static()

    def __call__(self, key: jax.Array) -> Stream:
        episode_key, order_key = jax.random.split(key)
        examples = pooled(self.episodes(episode_key))
        if examples.mask is not None:
            raise MetajaxError("A stream has no padding. Shuffle episodes that have no mask.")
        ways, left = divmod(examples.require_ways("A stream"), self.parts)
        if left:
            raise MetajaxError(
                f"{examples.ways} ways do not divide among {self.parts} streams. Change either."
            )
        order = jax.random.permutation(order_key, len(examples.y))
        order = order[jnp.argsort(examples.y[order] // ways, stable=True)]
        x, y = jax.tree.map(lambda a: a[order], (examples.x, examples.y % ways))
        return Stream(x, y, ways=ways, parts=self.parts)


def shuffled(episodes: Sampler, parts: int = 1) -> Shuffled:
    """Stream all the examples of each episode, support and query alike, in a random order.

    With `parts`, the classes are dealt among that many streams, and must be equal in size. Batch
    norm over one stream's few classes would teach an encoder to lean on their statistics.
    """
    require_at_least(1, parts=parts)
    return Shuffled(as_pytree(episodes), parts)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Copies:
    """The copy task: random vectors of bits, a delimiter, then silence in which to repeat them.

    Inputs have one more channel than `bits`, for the delimiter. There are `length` vectors, or
    a random number from `shortest` up to that.
    """

    length: int = static(default=20)
    shortest: int | None = static(default=None)
    bits: int = static(default=8)

    def __call__(self, key: jax.Array) -> Stream:
        shortest = self.length if self.shortest is None else self.shortest
        require_at_least(1, bits=self.bits, shortest=shortest)
        require_at_least(shortest, length=self.length)
        length_key, bits_key = jax.random.split(key)
        count = jax.random.randint(length_key, (), shortest, self.length + 1)
        step = jnp.arange(2 * self.length + 1)[:, None]
        bits = jax.random.bernoulli(bits_key, shape=(len(step), self.bits)) & (step < count)
        x = jnp.concatenate([bits, step == count], 1, jnp.float32)
        y = jnp.roll(bits, count + 1, 0).astype(jnp.float32)
        return Stream(x, y, ((step > count) & (step <= 2 * count))[:, 0])
