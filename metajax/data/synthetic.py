"""Endless tasks that are drawn on the device and need no files."""

import dataclasses

import jax
import jax.numpy as jnp

from metajax.data.augment import Augmentation
from metajax.data.draws import static
from metajax.data.samplers import episode_of
from metajax.episode import Episode, Examples

_STROKES, _DOTS_A_STROKE = 3, 24
_WOBBLE, _DRIFT, _PEN_WIDTH = 0.06, 0.04, 0.03


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sinusoids:
    """The MAML paper's regression tasks, y = A sin(x - phase).

    A is uniform in [0.1, 5], the phase in [0, pi] and x in [-5, 5].
    """

    shots: int = static(default=10)
    queries: int = static(default=10)

    def __call__(self, key: jax.Array) -> Episode:
        draws = jax.random.uniform(key, (2 + self.shots + self.queries, 1))
        amplitude, phase, x = 0.1 + 4.9 * draws[0], jnp.pi * draws[1], 10 * draws[2:] - 5
        y, n = amplitude * jnp.sin(x - phase), self.shots
        return Episode(Examples(x[:n], y[:n]), Examples(x[n:], y[n:]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Glyphs:
    """Invented characters of three curved strokes, each example drawn in a shakier hand.

    Every episode has new classes. Images are (image_size, image_size, 1), with ink at 1.
    """

    ways: int = static(default=5)
    shots: int = static(default=1)
    queries: int = static(default=1)
    image_size: int = static(default=28)
    augment: Augmentation | None = static(default=None)

    def __call__(self, key: jax.Array) -> Episode:
        return episode_of(jax.vmap(self._draw_class)(jax.random.split(key, self.ways)), self.shots)

    def _draw_class(self, key: jax.Array) -> jax.Array:
        shape_key, hand_key, augment_key = jax.random.split(key, 3)
        shape = jax.random.uniform(shape_key, (_STROKES, 3, 2), minval=0.1, maxval=0.9)
        noise = jax.random.normal(hand_key, (self.shots + self.queries, _STROKES + 1, 3, 2))
        controls = shape + _WOBBLE * noise[:, 1:] + _DRIFT * noise[:, :1, :1]
        t = jnp.linspace(0, 1, _DOTS_A_STROKE)
        bezier = jnp.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], 1)
        dots = (bezier @ controls).reshape(len(controls), -1, 2, 1)
        # A Gaussian dot is a row profile times a column profile, so drawing is a matrix product.
        profiles = jnp.exp(-(((dots - jnp.linspace(0, 1, self.image_size)) / _PEN_WIDTH) ** 2))
        ink = jnp.einsum("ndr,ndc->nrc", profiles[:, :, 0], profiles[:, :, 1])
        images = jnp.tanh(ink)[..., None]
        return images if self.augment is None else self.augment(augment_key, images)
