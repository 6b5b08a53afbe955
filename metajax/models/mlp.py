"""A multilayer perceptron."""

import itertools
from collections.abc import Sequence

import jax
from flax import nnx

from metajax.errors import MetajaxError


class MLP(nnx.Module):
    """Dense layers with ReLU. The defaults are the MAML paper's network for sinusoids.

    Args:
        inputs: The number of values in one example, which is flattened.
        hidden: The width of each hidden layer.
        outputs: The width of the linear head. None leaves it out, which makes an encoder.
    """

    def __init__(
        self,
        inputs: int = 1,
        hidden: Sequence[int] = (40, 40),
        outputs: int | None = 1,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [inputs, *hidden]
        self.inputs, self.output_size = inputs, outputs or widths[-1]
        self.layers = nnx.List([nnx.Linear(a, b, rngs=rngs) for a, b in itertools.pairwise(widths)])
        self.head = None if outputs is None else nnx.Linear(widths[-1], outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        if x.shape[1] != self.inputs:
            raise MetajaxError(
                f"This MLP takes {self.inputs} values an example, but got {x.shape[1]}. "
                f"Build it with inputs={x.shape[1]}."
            )
        for layer in self.layers:
            x = jax.nn.relu(layer(x))
        return x if self.head is None else self.head(x)
