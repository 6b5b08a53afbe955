"""The augmentation and the optimiser that a config describes."""

import jax
import optax

from metajax.data import augment
from metajax.runs.schema import Augment, Train


def build_augmentation(settings: Augment) -> augment.Augmentation | None:
    warp = (settings.shift, settings.rotate, settings.stretch)
    steps = [
        (settings.mirror_class, augment.mirror_class),
        (settings.flip, augment.flip),
        (settings.turn, augment.turn),
        (any(warp), augment.affine(*warp)),
    ]
    wanted = [step for is_wanted, step in steps if is_wanted]
    # Without one, inputs are known to be fixed, and a frozen encoder runs only once for each.
    return augment.compose(*wanted) if wanted else None


def build_optimizer(train: Train) -> optax.GradientTransformation:
    warmup = min(train.warmup_steps, train.steps - 1)
    end = train.learning_rate if train.schedule == "constant" else 0.0
    curve = optax.warmup_cosine_decay_schedule(0.0, train.learning_rate, warmup, train.steps, end)

    def rate(step: jax.Array) -> jax.Array:
        return curve(step) * (0.5 ** (step // train.halve_every) if train.halve_every else 1)

    clip = optax.chain(
        optax.clip(train.clip_value) if train.clip_value else optax.identity(),
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
    )
    return optax.chain(clip, optax.adamw(rate, weight_decay=train.weight_decay))
