"""Memory-augmented neural networks (Santoro, Bartunov, Botvinick, Wierstra and Lillicrap, 2016)."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from flax import nnx

from metajax import ops
from metajax.data.draws import distinct_integers
from metajax.episode import Episode, Examples, Stream, pooled, real_rows, require_kind
from metajax.errors import TooManyWays, require_at_least, unknown_name
from metajax.learners.embedding import count_features, on_embeddings
from metajax.learners.interface import Aux, Learner
from metajax.learners.objectives import Metrics, masked_mean
from metajax.models.memory_access import Access, LeastUsedAccess, TuringAccess
from metajax.models.memory_network import MemoryNetwork, State
from metajax.models.model import Model, Params

Addressing = Literal["lrua", "ntm", "none"]
Labels = Literal["one-hot", "letters"]

_ACCESS: dict[str, type[Access]] = {"lrua": LeastUsedAccess, "ntm": TuringAccess}
_LETTERS = 5


class Written(NamedTuple):
    """The network after a support set, each class's code, and which classes it has seen."""

    state: State
    codes: jax.Array
    is_present: jax.Array


def mann(
    encoder: Model | nnx.Module,
    ways: int = 5,
    addressing: Addressing = "lrua",
    labels: Labels = "one-hot",
    units: int = 200,
    rows: int = 128,
    width: int = 40,
    heads: int = 4,
    matching_weight: float = 0.0,
    *,
    features: int | None = None,
) -> Learner:
    """Learn to bind inputs to labels in a memory, from streams where each label comes a step late.

    On a `Stream`, it gives the accuracy at each sight of a class, as "sight_1", "sight_2" and so
    on. On an `Episode`, `adapt` writes the support set and `predict` only reads.

    Args:
        encoder: An NNX module or a `Model`. Its output for each example is flattened.
        ways: The most classes that one-hot labels can name.
        addressing: "lrua" writes to the least-used or the last-read row. The paper's baselines
            are "ntm", a Neural Turing Machine's heads, and "none", an LSTM with no memory.
        labels: "one-hot", or "letters" for a random string of five letters from five. Those
            name up to 3,125 classes, and a stream's answer is right only if all five are.
        units: The size of the LSTM controller.
        rows: The rows of the memory.
        width: The values in a row.
        heads: The read heads, and as many write heads.
        matching_weight: The weight of an extra loss in training, for matching each embedding to
            others of its class. It gets a new encoder past the plateau where training starts.
        features: The size of an embedding, which an encoder of your own needs.
    """
    for kind, name, known in (("addressing", addressing, Addressing), ("labels", labels, Labels)):
        if name not in get_args(known):
            raise unknown_name(kind, name, get_args(known))
    require_at_least(2, ways=ways)
    features = count_features(encoder, features, "mann")
    letters, alphabet = (1, ways) if labels == "one-hot" else (_LETTERS, _LETTERS)
    access = None if addressing == "none" else _ACCESS[addressing](rows, width, heads)
    network = MemoryNetwork(features + letters * alphabet, letters * alphabet, units, access)

    def draw_codes(classes: int | None, key: jax.Array | None) -> jax.Array:
        """A code for each class, as (classes, letters * alphabet) of one-hot letters."""
        classes = classes or ways
        if classes > alphabet**letters:
            raise TooManyWays(
                f"This task has {classes} ways, but the labels name {alphabet**letters}. "
                "Use fewer ways, or train with more ways or with labels='letters'."
            )
        numbers = jnp.arange(classes)
        if labels == "letters":
            key = jax.random.key(0) if key is None else key
            numbers = distinct_integers(key, alphabet**letters, classes)
        spelled = numbers[:, None] // alphabet ** jnp.arange(letters) % alphabet
        return jax.nn.one_hot(spelled, alphabet, dtype=jnp.float32).reshape(classes, -1)

    def by_letter(outputs: jax.Array) -> jax.Array:
        return outputs.reshape(len(outputs), letters, alphabet)

    def adapt(params: Params, support: Examples, key: jax.Array | None = None) -> Written:
        codes, is_real = draw_codes(support.ways, key), real_rows(support)
        # Samplers list a class at a time, which the network never met in a shuffled stream.
        order = jnp.lexsort((_sights(jnp.where(is_real, support.y, -1)), ~is_real))
        x, y, is_real = support.x[order] * is_real[order, None], support.y[order], is_real[order]
        # One more step, with no input, carries the last label.
        inputs = _with_late_labels(
            jnp.pad(x, ((0, 1), (0, 0))), jnp.pad(codes[y], ((0, 1), (0, 0)))
        )
        mask = None if support.mask is None else jnp.pad(is_real, (1, 0), constant_values=True)
        state = network.run(params.weights, network.blank(params.weights), inputs, mask)[0]
        return Written(state, codes, (jnp.arange(len(codes))[:, None] == y) @ is_real)

    def predict(params: Params, adapted: Written, x: jax.Array) -> jax.Array:
        unlabelled = jnp.pad(x, ((0, 0), (0, letters * alphabet)))
        outputs = network.consult(params.weights, adapted.state, unlabelled)
        logits = jax.nn.log_softmax(by_letter(outputs)).reshape(outputs.shape) @ adapted.codes.T
        return jnp.where(adapted.is_present, logits, -jnp.inf)

    def trace(params: Params, stream: Stream, key: jax.Array | None = None) -> dict[str, jax.Array]:
        require_kind("mann", stream, Stream)
        targets = draw_codes(stream.ways, key)[stream.y]
        inputs = jax.vmap(_with_late_labels)(stream.by_part(stream.x), stream.by_part(targets))
        traced = network.run_each(params.weights, inputs)
        shares = jax.nn.softmax(by_letter(traced["logits"])).reshape(targets.shape)
        return traced | {"probabilities": shares, "targets": targets}

    def score(params: Params, episode: Episode | Stream, key: jax.Array | None = None) -> Metrics:
        if not isinstance(episode, Stream):
            return classifier.score(params, episode, key)
        traced, classes = trace(params, episode, key), episode.ways or ways
        logits, targets = by_letter(traced["logits"]), by_letter(traced["targets"])
        losses = -jnp.sum(targets * jax.nn.log_softmax(logits), (1, 2))
        is_right = (logits.argmax(-1) == targets.argmax(-1)).all(1) & ~jnp.isnan(losses)
        scored = episode.scored_steps()
        sights, right = _sights(_own_labels(episode, classes)), 1.0 * is_right
        metrics = {"loss": masked_mean(losses, scored), "accuracy": masked_mean(right, scored)}
        # Some class must come this often, so every stream has all of these sights.
        for sight in range(1, len(losses) // (episode.parts * classes) + 1):
            metrics[f"sight_{sight}"] = masked_mean(right, scored & (sights == sight))
        return metrics

    def loss(params: Params, episode: Episode | Stream, key: jax.Array) -> tuple[jax.Array, Aux]:
        scores = score(params, episode, key)
        metrics = {name: scores[name] for name in ("loss", "accuracy")}
        if matching_weight:
            metrics["loss"] += matching_weight * _matching_loss(_all_examples(episode, ways))
        return metrics["loss"], Aux(metrics, None)

    def init(key: jax.Array) -> Params:
        return Params(network.init(key))

    classifier = Learner(init, adapt, predict)
    head = Learner(init, adapt, predict, loss, score, metric="sight_2", trace=trace)
    return on_embeddings(encoder, head, features)


def _with_late_labels(x: jax.Array, codes: jax.Array) -> jax.Array:
    """Each input beside the code of the one before it."""
    return jnp.concatenate([x, jnp.pad(codes[:-1], ((1, 0), (0, 0)))], 1)


def _own_labels(stream: Stream, ways: int) -> jax.Array:
    """Labels that tell the classes of different parts apart."""
    return (stream.by_part(stream.y) + ways * jnp.arange(stream.parts)[:, None]).ravel()


def _sights(y: jax.Array) -> jax.Array:
    """How many times each step's label has come, that step included."""
    order = jnp.argsort(y, stable=True)
    return jnp.argsort(order) - jnp.searchsorted(y[order], y) + 1


def _all_examples(episode: Episode | Stream, ways: int) -> Examples:
    if isinstance(episode, Stream):
        return Examples(episode.x, _own_labels(episode, episode.ways or ways))
    return pooled(episode)


def _matching_loss(examples: Examples) -> jax.Array:
    """Cross-entropy for picking each classmate from among it and the other classes' examples."""
    same, different = ops.pair_masks(examples.y, examples.mask)
    scores = 10 * ops.cosine_similarities(examples.x, examples.x)
    rivals = jnp.sum(jnp.exp(scores) * different, 1, keepdims=True)
    return masked_mean(jnp.log1p(rivals * jnp.exp(-scores)).ravel(), same.ravel())
