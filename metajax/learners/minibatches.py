"""The examples that each inner step sees."""

import jax
import jax.numpy as jnp

from metajax.episode import Examples, count_rows, real_rows


def minibatch(support: Examples, size: int, key: jax.Array, step: jax.Array) -> Examples:
    """The `size` examples of one step. Each pass over the support set is in a new order.

    The order depends on the real examples alone, so padding does not change it.
    """
    is_real = real_rows(support)
    count = is_real.sum()
    epoch, place = jnp.divmod(step, jnp.maximum(count // size, 1))
    key, ranks = jax.random.fold_in(key, epoch), jnp.cumsum(is_real)
    draws = jax.vmap(lambda rank: jax.random.bits(jax.random.fold_in(key, rank), (), "uint32"))
    order = jnp.lexsort((draws(ranks), ~is_real))
    size = min(size, count_rows(support.x))
    rows = jax.lax.dynamic_slice_in_dim(order, place * size, size)
    x, y = jax.tree.map(lambda a: jnp.asarray(a)[rows], (support.x, support.y))
    return Examples(x, y, None if support.mask is None else is_real[rows], support.ways)
