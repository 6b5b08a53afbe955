"""Meta Networks (Munkhdalai and Yu, 2017)."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax
from jax.flatten_util import ravel_pytree

from metajax import ops
from metajax.episode import Examples, PyTree, real_rows
from metajax.errors import TooManyWays, require_at_least
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Learner
from metajax.learners.objectives import masked_mean
from metajax.learners.similarity import scaled_cosine
from metajax.models.dense import Dense
from metajax.models.model import Model, Params

_DIGITS = 7.0
# A generator's numbers are all alike at first, so they add up along a row and must start small.
_FIRST_GAIN = 0.1


class Networks(NamedTuple):
    """The slow weights.

    Attributes:
        keys: The layers that embed an input as a key of the memory.
        classifier: The layers that classify.
        task_lstm: With `task_output`, makes the fast weights of `keys` from their gradients.
        generator: The layers that make fast weights for `classifier` from an example's gradient.
    """

    keys: list[Dense]
    classifier: list[Dense]
    task_lstm: Dense
    task_output: Dense
    generator: list[Dense]
    attention: PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Memory:
    """The task's fast weights, and each support example's key and fast weights."""

    task: list[jax.Array]
    keys: jax.Array
    examples: list[jax.Array]
    mask: jax.Array
    ways: int = dataclasses.field(metadata={"static": True})


def meta_net(
    encoder: Model | nnx.Module,
    ways: int = 5,
    width: int = 64,
    depth: int = 1,
    units: int = 20,
    chunks: int = 5,
    *,
    features: int | None = None,
) -> Learner:
    """Turn gradients into fast weights, which work beside the slow ones without replacing them.

    An LSTM makes the task's fast weights for the network that embeds keys. An MLP makes each
    support example's for the classifier, and a query mixes those by attending to the keys.

    Args:
        encoder: An NNX module or a `Model`. Both networks are dense layers on its output.
        ways: The most classes that a task can have.
        width: The size of a key, and of each hidden layer.
        depth: The hidden layers of each network.
        units: The size of the two generators, which run once for every fast weight.
        chunks: The parts of the support set whose gradients the LSTM reads in turn.
        features: The size of an embedding. It is needed of an encoder of your own.
    """
    require_at_least(1, ways=ways, width=width, units=units, chunks=chunks)
    require_at_least(0, depth=depth)
    size, cosine = count_features(encoder, features, "meta_net"), scaled_cosine()

    def init(key: jax.Array) -> Params:
        keys, body = jax.random.split(key, 5), [size, *[width] * depth]
        (task_output,), generator = _draw(keys[0], [units, 1]), _draw(keys[1], [2, units, units, 1])
        generator[-1] = jax.tree.map(lambda a: _FIRST_GAIN * a, generator[-1])
        networks = Networks(
            _draw(keys[2], [*body, width]),
            _draw(keys[3], [*body, ways]),
            Dense.draw(keys[4], 2 + units, 4 * units),
            task_output,
            generator,
            cosine.weights,
        )
        return Params(networks)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Memory:
        net, classes, mask = params.weights, support.require_ways("meta_net"), real_rows(support)
        if classes > ways:
            raise TooManyWays(
                f"This task has {classes} ways, but the Meta Network was built for {ways}. "
                f"Use at most {ways} ways, or train one with ways={classes}."
            )
        # The generators see gradients as plain inputs, so there are no second derivatives.
        slow, x = lax.stop_gradient((net, support.x))

        def separation_loss(kernels: list[jax.Array], is_counted: jax.Array) -> jax.Array:
            keys = _through(_with(slow.keys, kernels), x)
            scores = ops.class_attention(
                ops.cosine_similarities(keys, keys), support.y, classes, mask
            )
            return masked_mean(-jnp.take_along_axis(scores, support.y[:, None], 1), is_counted)

        def example_loss(kernels: list[jax.Array], row: jax.Array, y: jax.Array) -> jax.Array:
            logits = _through(_with(slow.classifier, kernels), row)[:classes]
            return optax.softmax_cross_entropy_with_integer_labels(logits, y)

        in_chunk = mask & (jnp.cumsum(mask) % chunks == jnp.arange(chunks)[:, None])
        by_chunk = jax.vmap(jax.grad(separation_loss), (None, 0))(_kernels(slow.keys), in_chunk)
        task = _task_weights(net, by_chunk)
        by_example = jax.vmap(jax.grad(example_loss), (None, 0, 0))
        examples = _example_weights(net, by_example(_kernels(slow.classifier), x, support.y))
        return Memory(task, _through(net.keys, support.x, task), examples, mask, classes)

    def predict(params: Params, adapted: Memory, x: jax.Array) -> jax.Array:
        net = params.weights
        scores = cosine.score(net.attention, _through(net.keys, x, adapted.task), adapted.keys)
        shares = jax.nn.softmax(scores, where=adapted.mask)
        return _through(net.classifier, x, adapted.examples, shares)[:, : adapted.ways]

    return on_embeddings(encoder, Learner(init, adapt, predict), size)


def _through(
    layers: Sequence[Dense],
    x: jax.Array,
    fast: Sequence[jax.Array] = (),
    shares: jax.Array | None = None,
) -> jax.Array:
    """Run augmented layers, which add the slow and the fast path after each one's ReLU.

    With `shares` (rows, examples), each row has its own mix of the examples' `fast` kernels.
    """
    for index, layer in enumerate(layers):
        paths = [layer(x)]
        if fast and shares is None:
            paths.append(x @ fast[index])
        elif fast:
            # Mixing the products, and not the kernels, spares each row a kernel of its own.
            paths.append(
                jnp.einsum("qs,qso->qo", shares, jnp.einsum("qi,sio->qso", x, fast[index]))
            )
        x = jnp.sum(jnp.stack(paths if index == len(layers) - 1 else list(map(ops.relu, paths))), 0)
    return x


def _task_weights(net: Networks, gradients: list[jax.Array]) -> list[jax.Array]:
    """The LSTM's last output for each coordinate, once it has read each chunk's gradient."""
    unravel = ravel_pytree([a[0] for a in gradients])[1]
    flat = jnp.concatenate([lax.collapse(a, 1) for a in gradients], 1)

    def step(carry: tuple[jax.Array, jax.Array], slope: jax.Array) -> tuple[PyTree, None]:
        seen = jnp.concatenate([ops.log_and_sign(slope, _DIGITS), carry[0]])
        return ops.lstm_step(_columns(net.task_lstm, seen), carry[1], 0), None

    zeros = jnp.zeros((len(net.task_output.kernel), flat.shape[1]), flat.dtype)
    # Computing the gates again is quicker than storing them for every weight.
    (output, _), _ = lax.scan(jax.checkpoint(step, prevent_cse=False), (zeros, zeros), flat)
    return unravel(_FIRST_GAIN * _columns(net.task_output, output)[0])


def _example_weights(net: Networks, gradients: list[jax.Array]) -> list[jax.Array]:
    """The MLP's output for each coordinate of each example's gradient."""
    flat, unravel = ravel_pytree(gradients)
    x = seen = ops.log_and_sign(flat, _DIGITS)
    for layer in net.generator[:-1]:
        x = ops.relu(_columns(layer, x))
    # Starting from a step of sign descent, the memory helps at once. Otherwise the classifier
    # first learns that it can only guess, and its units die.
    return unravel(_FIRST_GAIN * (_columns(net.generator[-1], x)[0] - seen[1]))


def _columns(layer: Dense, x: jax.Array) -> jax.Array:
    return layer.kernel.T @ x + layer.bias[:, None]


def _draw(key: jax.Array, sizes: Sequence[int]) -> list[Dense]:
    pairs = zip(jax.random.split(key, len(sizes) - 1), itertools.pairwise(sizes), strict=True)
    return [Dense.draw(key, *pair) for key, pair in pairs]


def _kernels(layers: Sequence[Dense]) -> list[jax.Array]:
    return [layer.kernel for layer in layers]


def _with(layers: Sequence[Dense], kernels: Sequence[jax.Array]) -> list[Dense]:
    return [Dense(kernel, layer.bias) for layer, kernel in zip(layers, kernels, strict=True)]
