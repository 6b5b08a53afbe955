"""A sampler of `Pairs`, for learners that say whether two inputs share a class."""

import dataclasses

import jax
import jax.numpy as jnp

from metajax.data.samplers import as_pytree
from metajax.episode import Pairs, Sampler, join_rows, real_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Paired:
    """Draws an episode, and pairs its examples. `paired` makes one."""

    episodes: Sampler

    def __call__(self, key: jax.Array) -> Pairs:
        episode_key, partner_key = jax.random.split(key)
        support, query = (each.with_safe_padding() for each in self.episodes(episode_key))
        is_like = query.y[:, None] == support.y
        may_pair = jnp.concatenate([is_like, ~is_like]) & real_rows(support)
        partners = jax.random.categorical(partner_key, jnp.where(may_pair, 0.0, -jnp.inf))
        second = jax.tree.map(lambda a: a[partners], support.x)
        return Pairs(
            join_rows(query.x, query.x), second, jnp.tile(query.y, 2) == support.y[partners]
        )


def paired(episodes: Sampler) -> Paired:
    """Pair each query of an episode with a support example of its class, and one of another."""
    return Paired(as_pytree(episodes))
