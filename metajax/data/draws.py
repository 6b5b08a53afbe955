"""Random choices of classes and examples, made on the device."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.data.classes import Classes
from metajax.errors import MetajaxError, require_at_least


def static(**options: Any) -> Any:
    """A dataclass field that `jit` treats as a constant."""
    return dataclasses.field(metadata={"static": True}, **options)


def distinct_integers(key: jax.Array, below: jax.Array | int, count: int) -> jax.Array:
    """`count` different integers in [0, `below`), with every ordered choice equally likely.

    Its cost does not grow with `below`, where `jax.random.choice` would sort the whole range.
    """
    position = jnp.arange(count)
    ranks = jax.random.randint(key, (count,), 0, below - position)

    def skip_taken(i: jax.Array, ranks: jax.Array) -> jax.Array:
        # Each draw is a rank among the values that the draws before it left.
        taken = count - 1 - i
        return ranks + ((position > taken) & (ranks >= ranks[taken]))

    return lax.fori_loop(1, count, skip_taken, ranks)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Families:
    """Draws classes from `count` families, equally. `labels` lists them family after family."""

    labels: jax.Array
    starts: jax.Array
    sizes: jax.Array
    count: int = static()

    @classmethod
    def of(cls, classes: Classes, ways: int, count: int) -> "Families":
        """Those families of `classes` that have their share of the ways."""
        require_at_least(1, families=count)
        if classes.families is None:
            raise MetajaxError(f"The classes of {classes.title} have no families. Ask for none.")
        if ways % count:
            raise MetajaxError(f"{ways} ways do not divide among {count} families. Change either.")
        members = Classes.from_labels(np.arange(len(classes)), classes.families)
        is_large = members.counts >= ways // count
        if is_large.sum() < count:
            raise MetajaxError(
                f"{ways} ways need {count} families of {ways // count} classes, but "
                f"{classes.title} has {is_large.sum()}. Use fewer ways, or change the families."
            )
        starts, sizes = members.starts[is_large], members.counts[is_large]
        return cls(jnp.asarray(members.x), jnp.asarray(starts), jnp.asarray(sizes), count)

    def draw(self, key: jax.Array, ways: int) -> jax.Array:
        def from_family(key: jax.Array, family: jax.Array) -> jax.Array:
            picks = distinct_integers(key, self.sizes[family], ways // self.count)
            return self.labels[self.starts[family] + picks]

        keys = jax.random.split(key, self.count + 2)
        chosen = distinct_integers(keys[0], len(self.sizes), self.count)
        return jax.random.permutation(keys[1], jax.vmap(from_family)(keys[2:], chosen).ravel())
