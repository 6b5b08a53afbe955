"""Spares an evaluation from embedding the same input in episode after episode."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.data.samplers import ClassSampler
from metajax.data.streaming import is_streamed
from metajax.data.streams import Shuffled
from metajax.data.tasks import TaskSampler
from metajax.episode import Sampler
from metajax.learners.interface import Frozen
from metajax.models.model import Params
from metajax.training.devices import replicate
from metajax.training.plan import Plan, compile_for, on_devices, task_indices

_VALUES_A_BATCH, _TOKENS_A_BATCH = 2**15, 2**10
_BATCHES_A_CALL = 64


def pays_to_embed(sampler: Sampler, episodes: int) -> bool:
    """Whether `sampler` draws fixed inputs, and `episodes` use more of them than it has."""
    source = _source(sampler)
    if type(source) not in (ClassSampler, TaskSampler) or source.augment or is_streamed(source):
        return False
    return episodes * source.ways * (source.shots + source.queries) > len(source.x)


class Embedder:
    """Turns parameters into a sampler of the same episodes as `sampler`'s, embedded."""

    def __init__(self, frozen: Frozen, sampler: Sampler) -> None:
        self._sampler, source = sampler, _source(sampler)
        rows = len(source.x)
        is_text = source.x.dtype.kind == "i"
        values = _TOKENS_A_BATCH if is_text else _VALUES_A_BATCH
        size = min(rows, max(1, values // math.prod(source.x.shape[1:])))
        batches = math.ceil(rows / size)
        plan = Plan(min(jax.local_device_count(), batches), 1)
        together = math.ceil(batches / math.ceil(batches / _BATCHES_A_CALL) / plan.devices)
        together *= plan.devices

        def embed_some(params: Params, source: ClassSampler, first: jax.Array) -> jax.Array:
            def embed(batch: jax.Array) -> jax.Array:
                picks = jnp.minimum(first + batch * size + jnp.arange(size), rows - 1)
                return frozen.embed(params, source.inputs(picks))

            return lax.collapse(lax.map(embed, task_indices(plan, together)[:, 0]), 0, 2)

        self._compiled = compile_for(on_devices(embed_some, plan, stack=True), plan)
        self._devices, self._source = plan.devices, replicate(source, plan.devices)
        self._starts = np.arange(0, rows, together * size, dtype=np.int32)

    def __call__(self, params: Params) -> Sampler:
        params = replicate(params, self._devices)
        parts = [np.asarray(self._compiled(params, self._source, at)) for at in self._starts]
        return self._with_inputs(np.concatenate(parts)[: len(self._source.x)])

    def like(self, params: Params) -> Sampler:
        """The shapes of what a call gives, with nothing computed."""
        part = self._compiled.eval_shape(
            replicate(params, self._devices), self._source, np.int32(0)
        )
        shape = (len(self._source.x), *part.shape[1:])
        return self._with_inputs(jax.ShapeDtypeStruct(shape, part.dtype))

    def _with_inputs(self, x: Any) -> Sampler:
        source = dataclasses.replace(_source(self._sampler), x=x, rescale=False)
        if type(self._sampler) is Shuffled:
            return dataclasses.replace(self._sampler, episodes=source)
        return source


def _source(sampler: Sampler) -> Any:
    return sampler.episodes if type(sampler) is Shuffled else sampler
