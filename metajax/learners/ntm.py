"""The Neural Turing Machine (Graves, Wayne and Danihelka, 2014)."""

import jax
import jax.numpy as jnp
import optax

from metajax.episode import Examples, Stream, require_kind
from metajax.errors import MetajaxError
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics, masked_mean
from metajax.models.memory_access import TuringAccess
from metajax.models.memory_network import MemoryNetwork, State
from metajax.models.model import Params

# Looking up content in an empty memory blurs a head over all the rows, and a write head that
# stays put overwrites itself. Training then settles for the LSTM alone, so start with a tape.
GATE_BIAS, ADVANCE_BIAS = -3.0, 2.0


def ntm(
    inputs: int, outputs: int, units: int = 100, rows: int = 128, width: int = 20, heads: int = 1
) -> Learner:
    """Learn an algorithm from `Stream`s of vectors and target bits, with a memory to work in.

    `adapt` steps through the rows of `support.x`, and `predict` goes on through the rows of `x`,
    giving the log-odds of each bit. So a row's answer depends on the rows before it.

    Args:
        inputs: The values in each step's input.
        outputs: The bits in each step's target.
        units: The size of the LSTM controller.
        rows: The rows of the memory.
        width: The values in a row.
        heads: The read heads, and as many write heads.
    """
    access = TuringAccess(rows, width, heads, GATE_BIAS, ADVANCE_BIAS)
    network = MemoryNetwork(inputs, outputs, units, access)

    def checked(name: str, array: jax.Array, size: int) -> jax.Array:
        if array.shape[1:] != (size,):
            raise MetajaxError(
                f"This NTM takes {name} of shape (steps, {size}), not {array.shape}. "
                f"Build it with the {name} that the data has."
            )
        return array

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> State:
        support, blank = support.with_safe_padding(), network.blank(params.weights)
        x = checked("inputs", support.x, inputs)
        return network.run(params.weights, blank, x, support.mask)[0]

    def predict(params: Params, adapted: State, x: jax.Array) -> jax.Array:
        return network.run(params.weights, adapted, checked("inputs", x, inputs))[1]

    def trace(params: Params, stream: Stream, key: jax.Array | None = None) -> dict[str, jax.Array]:
        require_kind("ntm", stream, Stream)
        x = stream.by_part(checked("inputs", stream.x, inputs))
        traced = network.run_each(params.weights, x)
        return traced | {"probabilities": jax.nn.sigmoid(traced["logits"])}

    def score(params: Params, stream: Stream, key: jax.Array | None = None) -> Metrics:
        logits, y = trace(params, stream)["logits"], checked("outputs", stream.y, outputs)
        scored = stream.scored_steps()
        y = jnp.where(scored[:, None], y, 0)
        is_wrong = ((logits > 0) != (y > 0.5)) | jnp.isnan(logits)
        return {
            "loss": masked_mean(optax.sigmoid_binary_cross_entropy(logits, y), scored),
            "wrong_bits": jnp.sum(is_wrong.sum(1), where=scored) / stream.parts,
        }

    def loss(params: Params, stream: Stream, key: jax.Array) -> tuple[jax.Array, Aux]:
        metrics = score(params, stream)
        return metrics["loss"], Aux(metrics, None)

    def init(key: jax.Array) -> Params:
        return Params(network.init(key))

    return Learner(init, adapt, predict, loss, score, metric="wrong_bits", trace=trace)
