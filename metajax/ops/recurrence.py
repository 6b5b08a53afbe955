"""Recurrent steps, and a scan over them whose gradient is quick."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

Product = Callable[[jax.Array], jax.Array]
Step = Callable[[Sequence[Product], Any, Any], tuple[Any, Any]]


def lstm_step(gates: jax.Array, cell: jax.Array, axis: int = -1) -> tuple[jax.Array, jax.Array]:
    """The next output and cell of an LSTM.

    `gates` holds along `axis` the inputs of the input, forget, candidate and output gates.
    The forget gate has a fixed bias of 1, so that a new network remembers.
    """
    enter, forget, candidate, leave = jnp.split(gates, 4, axis)
    cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
    return jax.nn.sigmoid(leave) * jnp.tanh(cell), cell


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def recur(step: Step, kernels: Sequence[jax.Array], state: Any, inputs: Any) -> tuple[Any, Any]:
    """`lax.scan` for a `step(products, state, input)` that multiplies by the same matrices.

    `products[i](vector)` gives `vector @ kernels[i]`, and a step calls each once. It must close
    over no array that is differentiated. A plain scan would add an outer product to each
    kernel's gradient at every step; this takes one matrix product after the last.
    """
    products = [functools.partial(lambda k, vector: vector @ k, kernel) for kernel in kernels]
    return lax.scan(functools.partial(step, products), state, inputs)


@recur.defjvp
def _recur_jvp(step: Step, primals: Any, tangents: Any) -> tuple[Any, Any]:
    kernels, state, inputs = primals
    transposes = [kernel.T for kernel in kernels]

    def nudged_step(state: Any, given: Any) -> tuple[Any, Any]:
        vectors = {}

        def product(index: int, vector: jax.Array) -> jax.Array:
            vectors[index] = vector
            return _times(vector, kernels[index], transposes[index]) + given[1][index]

        products = [functools.partial(product, index) for index in range(len(kernels))]
        state, output = step(products, state, given[0])
        return state, (output, vectors)

    def nudged(state: Any, inputs: Any, nudges: Any) -> tuple[Any, Any]:
        state, (outputs, vectors) = lax.scan(nudged_step, state, (inputs, nudges))
        return (state, outputs), vectors

    # A change to a kernel acts as a nudge to each step's product, by its vector times the change.
    steps = len(jax.tree.leaves(inputs)[0])
    zeros = [jnp.zeros((steps, kernel.shape[1]), kernel.dtype) for kernel in kernels]
    results, linear, vectors = jax.linearize(nudged, state, inputs, zeros, has_aux=True)
    nudges = [(vectors[i] @ change).astype(change.dtype) for i, change in enumerate(tangents[0])]
    return results, linear(*tangents[1:], nudges)


@jax.custom_jvp
def _times(vector: jax.Array, kernel: jax.Array, transpose: jax.Array) -> jax.Array:
    """`vector @ kernel`. Its gradient uses `transpose`, which XLA would make anew at each step."""
    return vector @ kernel


@functools.partial(_times.defjvp, symbolic_zeros=True)
def _times_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (vector, kernel, transpose), (moved, changed, _) = primals, tangents
    terms = [] if isinstance(moved, SymbolicZero) else [jnp.inner(moved, transpose)]
    terms += [] if isinstance(changed, SymbolicZero) else [vector @ changed]
    product = vector @ kernel
    return product, functools.reduce(jnp.add, terms or [jnp.zeros_like(product)])
