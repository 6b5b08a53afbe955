"""Images whose scaling, shifting and ReLU are put off until it is clear what they are for."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from metajax.ops.normalization import Statistics, batch_statistics
from metajax.ops.pooling import max_pool, relu
from metajax.ops.thin import Map, ThinConvolution


def _unchanged(x: jax.Array) -> jax.Array:
    return x


@dataclasses.dataclass(frozen=True)
class FeatureMaps:
    """Stands for `activate(affine(source))`, of shape (batch, height, width, channels).

    Attributes:
        affine: Scales and shifts each channel.
        gain: The factor by which `affine` scales, as (channels,).
        activate: ReLU, or nothing.
    """

    source: jax.Array | ThinConvolution
    gain: jax.Array
    affine: Map = _unchanged
    activate: Map = _unchanged

    @property
    def is_affine(self) -> bool:
        return self.activate is _unchanged

    def then(self, affine: Map, *, scales: bool) -> "FeatureMaps":
        """Follow with a map that either `scales` or shifts each channel."""
        gain = affine(self.gain[None, None, None]).ravel() if scales else self.gain
        return FeatureMaps(self.source, gain, lambda x: affine(self.affine(x)))

    def rectified(self) -> "FeatureMaps":
        return dataclasses.replace(self, activate=relu)

    @functools.cached_property
    def value(self) -> jax.Array:
        if isinstance(self.source, ThinConvolution):
            return self.source.output(self.gain, self._on_channels, self.activate)
        return self.activate(self.affine(self.source))

    def statistics(self, mask: jax.Array | None) -> Statistics:
        """Of maps that are still affine, over the images where `mask` (batch, 1, 1, 1) is true."""
        if isinstance(self.source, ThinConvolution):
            mean, variance = self.source.statistics(mask)
        else:
            mean, variance = batch_statistics(self.source, mask)
        return Statistics(self._on_channels(mean), variance * self.gain**2)

    def pooled(self, size: int) -> jax.Array:
        if isinstance(self.source, ThinConvolution):
            if self.source.can_pool(size):
                return self.source.pooled(self.gain, self._on_channels, self.activate)
            return max_pool(self.value, size)
        # The rest keeps or reverses the order in a window, so pool first and do a fraction of it.
        picked = max_pool(self.source, size, rank_by=self.source * jnp.sign(self.gain))
        return self.activate(self.affine(picked))

    def _on_channels(self, values: jax.Array) -> jax.Array:
        return self.affine(values[None, None, None]).ravel()
