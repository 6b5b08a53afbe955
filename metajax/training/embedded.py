"""Spares training and evaluation from embedding the same input in episode after episode."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metajax.data.described import CaptionSampler, DescribedSampler
from metajax.data.samplers import ClassSampler, Stored
from metajax.data.streaming import is_streamed
from metajax.data.streams import Shuffled
from metajax.data.tasks import TaskSampler
from metajax.episode import Sampler
from metajax.learners.interface import Fixed, Frozen, Learner
from metajax.models.model import Params
from metajax.training.devices import replicate
from metajax.training.plan import Plan, compile_for, on_devices, task_indices

_VALUES_A_BATCH, _TOKENS_A_BATCH = 2**15, 2**10
_BATCHES_A_CALL = 64
_DESCRIBED = (DescribedSampler, CaptionSampler)


def pays_to_embed(parts: Frozen | Fixed, sampler: Sampler, episodes: int) -> bool:
    """Whether `sampler` draws fixed inputs, and `episodes` use more of them than it has."""
    source = _source(sampler)
    is_described = parts.describe is not None or isinstance(parts, Fixed)
    if type(source) not in (_DESCRIBED if is_described else (ClassSampler, TaskSampler)):
        return False
    if (source.augment and parts.embed) or is_streamed(source):
        return False
    if isinstance(source, CaptionSampler):
        return episodes * source.size > len(source.x)
    return episodes * source.ways * (getattr(source, "shots", 0) + source.queries) > len(source.x)


def ahead_of_training(
    learner: Learner, sampler: Sampler, params: Params, episodes: int
) -> tuple[Learner, Sampler]:
    """A learner and a sampler that train alike, once any encoder with no weights has run."""
    fixed = learner.frozen and learner.frozen.fixed
    if not (fixed and pays_to_embed(fixed, sampler, episodes)):
        return learner, sampler
    return dataclasses.replace(learner, loss=fixed.loss), Embedder(fixed, sampler)(params)


class Embedder:
    """Turns parameters into a sampler of the same episodes as `sampler`'s, embedded."""

    def __init__(self, parts: Frozen | Fixed, sampler: Sampler) -> None:
        self._sampler, source = sampler, _source(sampler)
        self._inputs = _Rows(parts.embed, source) if parts.embed else None
        self._descriptions = None
        if parts.describe:
            said = dataclasses.replace(source, x=source.said, rescale=False)
            self._descriptions = _Rows(parts.describe, said)

    def __call__(self, params: Params) -> Sampler:
        return self._with(*(rows and rows(params) for rows in (self._inputs, self._descriptions)))

    def like(self, params: Params) -> Sampler:
        """The shapes of what a call gives, with nothing computed."""
        shapes = (rows and rows.like(params) for rows in (self._inputs, self._descriptions))
        return jax.eval_shape(self._with, *shapes)

    def _with(self, x: Any, said: Any) -> Sampler:
        source = _source(self._sampler)
        source = source if x is None else dataclasses.replace(source, x=x, rescale=False)
        source = source if said is None else source.saying(said)
        if type(self._sampler) is Shuffled:
            return dataclasses.replace(self._sampler, episodes=source)
        return source


class _Rows:
    """Embeds all of a source's inputs, a batch at a time on each device."""

    def __init__(self, embed: Callable[[Params, Any], jax.Array], source: Stored) -> None:
        rows = len(source.x)
        is_text = source.x.dtype.kind == "i"
        values = _TOKENS_A_BATCH if is_text else _VALUES_A_BATCH
        size = min(rows, max(1, values // math.prod(source.x.shape[1:])))
        batches = math.ceil(rows / size)
        plan = Plan(min(jax.local_device_count(), batches), 1)
        together = math.ceil(batches / math.ceil(batches / _BATCHES_A_CALL) / plan.devices)
        together *= plan.devices

        def embed_some(params: Params, source: Stored, first: jax.Array) -> jax.Array:
            def embed_batch(batch: jax.Array) -> jax.Array:
                picks = jnp.minimum(first + batch * size + jnp.arange(size), rows - 1)
                return embed(params, source.inputs(picks))

            return lax.collapse(lax.map(embed_batch, task_indices(plan, together)[:, 0]), 0, 2)

        self._compiled = compile_for(on_devices(embed_some, plan, stack=True), plan)
        self._devices, self._source = plan.devices, replicate(source, plan.devices)
        self._starts = np.arange(0, rows, together * size, dtype=np.int32)

    def __call__(self, params: Params) -> np.ndarray:
        params = replicate(params, self._devices)
        parts = [np.asarray(self._compiled(params, self._source, at)) for at in self._starts]
        return np.concatenate(parts)[: len(self._source.x)]

    def like(self, params: Params) -> jax.ShapeDtypeStruct:
        part = self._compiled.eval_shape(
            replicate(params, self._devices), self._source, np.int32(0)
        )
        return jax.ShapeDtypeStruct((len(self._source.x), *part.shape[1:]), part.dtype)


def _source(sampler: Sampler) -> Any:
    return sampler.episodes if type(sampler) is Shuffled else sampler
