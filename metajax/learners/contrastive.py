"""Contrastive pretraining of an image and a text encoder (Radford et al., 2021)."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Captioned, Episode
from metajax.learners.descriptions import on_descriptions
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics
from metajax.learners.protonet import Prototypes
from metajax.learners.zero_shot import unit_prototypes
from metajax.models.model import Model, Params

_FIRST_SCALE, _LARGEST_SCALE = 1 / 0.07, 100.0


def contrastive(
    encoder: Model | nnx.Module,
    describer: Model | nnx.Module,
    dimensions: int | None = 128,
    dropout: float = 0.0,
    *,
    sizes: Sequence[int] | None = None,
) -> Learner:
    """Learn which caption goes with which image, and then classify by captions or class names.

    It trains on `Captioned` batches. `adapt` takes texts as the support set, such as several
    prompts for each class or one caption for each, and `predict` gives images' scaled cosines.

    Args:
        encoder: Embeds the images, or other inputs.
        describer: Embeds the texts. A linear map follows each of the two.
        dimensions: The size of the space that those map into. With None, the describer has no
            map, and inputs are mapped into its space.
        dropout: The share of the images' features to drop in training.
        sizes: The size of each encoder's output, for encoders of your own.
    """

    def logits(params: Params, x: jax.Array, texts: jax.Array) -> jax.Array:
        growth = jnp.minimum(params.weights["log_scale"], math.log(_LARGEST_SCALE / _FIRST_SCALE))
        return _FIRST_SCALE * jnp.exp(growth) * ops.cosine_similarities(x, texts)

    def predict(params: Params, adapted: Prototypes, x: jax.Array) -> jax.Array:
        return jnp.where(adapted.counts > 0, logits(params, x, adapted.centres), -jnp.inf)

    def score(
        params: Params, episode: Episode | Captioned, key: jax.Array | None = None
    ) -> Metrics:
        if isinstance(episode, Episode):
            return classifier.score(params, episode)
        scores, fits = logits(params, episode.x, episode.captions), jnp.asarray(episode.fits, bool)
        is_right = fits[jnp.arange(len(fits)), scores.argmax(1)] & ~jnp.isnan(scores).any(1)
        return {"loss": ops.contrastive_loss(scores, fits), "accuracy": is_right.mean()}

    def loss(params: Params, episode: Episode | Captioned, key: jax.Array) -> tuple[jax.Array, Aux]:
        metrics = score(params, episode)
        return metrics["loss"], Aux(metrics, None)

    def init(key: jax.Array) -> Params:
        return Params({"log_scale": jnp.zeros((), jnp.float32)})

    classifier = Learner(init, unit_prototypes, predict)
    head = dataclasses.replace(classifier, loss=loss, score=score)
    return on_descriptions((encoder, describer), head, dimensions, dropout, sizes)
