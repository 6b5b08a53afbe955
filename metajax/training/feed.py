"""Hands each compiled call its sampler: the whole of it, or a window on data that is on disk."""

import itertools
import sys
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from metajax.data.streaming import episodes_a_window, is_streamed, window_like, windows
from metajax.episode import Sampler
from metajax.training.devices import replicate


def task_keys(key: jax.Array, index: jax.Array) -> jax.Array:
    """The key that draws task `index`, and the one that its learner gets."""
    return jax.random.split(jax.random.fold_in(key, index))


class Feed:
    """Serves rounds of `episodes` each. `key_of(round, index)` is the key that draws one.

    Attributes:
        like: A sampler with the shapes of those that `at` gives.
    """

    def __init__(
        self,
        sampler: Sampler,
        episodes: int,
        key_of: Callable[[jax.Array, jax.Array], jax.Array],
        rounds_a_window: int | None = None,
    ) -> None:
        self._sampler, self._is_streamed = sampler, is_streamed(sampler)
        self._span, self.like = sys.maxsize, sampler
        if self._is_streamed:
            self._span = rounds_a_window or max(1, episodes_a_window(sampler) // episodes)
            self.like = window_like(sampler, self._span * episodes)

        @jax.jit
        def keys_of(window: jax.Array) -> jax.Array:
            rounds, indices = jnp.divmod(jnp.arange(self._span * episodes), episodes)
            return jax.vmap(key_of)(window * self._span + rounds, indices)

        self._keys_of, self._window = keys_of, -2
        self._coming: Iterator[Sampler] = itertools.repeat(sampler)

    def at(self, first: int, devices: int) -> tuple[Sampler, int]:
        """A sampler on `devices` that is right from round `first`, and the round where it ends."""
        window = first // self._span
        if window != self._window:
            if self._is_streamed and window != self._window + 1:
                keys = (self._keys_of(np.int32(each)) for each in itertools.count(window))
                self._coming = windows(self._sampler, keys)
            self._window, self._current = window, replicate(next(self._coming), devices)
        return self._current, (window + 1) * self._span
