"""A bilevel problem that is not few-shot: learn which training labels to trust.

The inner loop fits a classifier to weighted examples, two fifths of which have a wrong label.
The outer loop moves those weights so that the classifier does well on a few clean examples.
"""

import jax
import jax.numpy as jnp
import optax

import metajax

FEATURES, CLASSES = 20, 4


def draw(key: jax.Array, centres: jax.Array, count: int) -> metajax.Examples:
    y = jnp.arange(count) % CLASSES
    return metajax.Examples(centres[y] + jax.random.normal(key, (count, FEATURES)), y)


def losses(weights: jax.Array, examples: metajax.Examples) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(examples.x @ weights, examples.y)


def train(trust: jax.Array, noisy: metajax.Examples) -> jax.Array:
    def loss(weights: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.mean(jax.nn.sigmoid(trust) * losses(weights, noisy))

    start = jnp.zeros((FEATURES, CLASSES))
    return metajax.inner_loop(loss, start, optimizer=optax.sgd(0.5, momentum=0.5), steps=50)


def main() -> dict[str, float]:
    keys = jax.random.split(jax.random.key(0), 5)
    centres = 0.7 * jax.random.normal(keys[0], (CLASSES, FEATURES))
    true, clean, test = (
        draw(k, centres, n) for k, n in zip(keys[1:], (300, 60, 2000), strict=False)
    )
    is_wrong = jax.random.bernoulli(keys[4], 0.4, true.y.shape)
    noisy = metajax.Examples(true.x, (true.y + is_wrong) % CLASSES)

    def accuracy(trust: jax.Array) -> float:
        return float(jnp.mean((test.x @ train(trust, noisy)).argmax(1) == test.y))

    gradient = jax.jit(jax.grad(lambda trust: losses(train(trust, noisy), clean).mean()))
    equal = trust = jnp.zeros(len(noisy.y))
    adam = optax.adam(0.1)
    moments = adam.init(trust)
    for _ in range(100):
        updates, moments = adam.update(gradient(trust), moments)
        trust = optax.apply_updates(trust, updates)

    return {
        "accuracy with equal weights": accuracy(equal),
        "accuracy with learned weights": accuracy(trust),
        "mean weight of a right label": float(jax.nn.sigmoid(trust)[~is_wrong].mean()),
        "mean weight of a wrong label": float(jax.nn.sigmoid(trust)[is_wrong].mean()),
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.2f}")
