"""Zero-shot prototypical networks (Snell, Swersky and Zemel, 2017)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.episode import Examples
from metajax.learners.descriptions import on_descriptions
from metajax.learners.interface import Learner
from metajax.learners.protonet import Prototypes
from metajax.models.model import Model, Params


def zero_shot(
    encoder: Model | nnx.Module,
    describer: Model | nnx.Module,
    dimensions: int | None = 1024,
    dropout: float = 0.0,
    *,
    sizes: Sequence[int] | None = None,
) -> Learner:
    """Make each class's prototype from a description of it, such as its attributes.

    The support set holds the descriptions. Prototypes have unit length, and a query goes to the
    nearest, for any number of ways.

    Args:
        encoder: Embeds the inputs. `models.MLP(size, (), None)` leaves features as they are.
        describer: Embeds the descriptions. A linear map follows each of the two.
        dimensions: The size of the space that those map into. With None, the describer has no
            map, and inputs are mapped into its space.
        dropout: The share of the inputs' features to drop in training.
        sizes: The size of each encoder's output, for encoders of your own.
    """

    def predict(params: Params, adapted: Prototypes, x: jax.Array) -> jax.Array:
        return jnp.where(adapted.counts > 0, -ops.squared_distances(x, adapted.centres), -jnp.inf)

    head = Learner(lambda key: Params(None), unit_prototypes, predict)
    return on_descriptions((encoder, describer), head, dimensions, dropout, sizes)


def unit_prototypes(params: Params, support: Examples, key: jax.Array | None = None) -> Prototypes:
    """Each class's mean direction."""
    ways = support.require_ways("A learner of descriptions")
    centres, counts = ops.prototypes(ops.unit_length(support.x), support.y, ways, support.mask)
    return Prototypes(ops.unit_length(centres), counts)
