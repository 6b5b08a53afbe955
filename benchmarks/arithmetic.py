"""What a workload's convolutions would cost if done directly, and the machine's best rate."""

import math

import jax
import jax.numpy as jnp

import metajax
from benchmarks.problem import run_laps
from metajax.runs.race import Lap
from metajax.runs.workloads import Maml
from metajax.tracing import all_steps

_SIDE = 2048
PRODUCT_FLOPS = 2 * _SIDE**3


def direct_flops(workload: Maml) -> int:
    """The floating-point operations of one update's convolutions, padding included."""
    model = metajax.from_nnx(workload.model())
    image = jnp.zeros((1, workload.image_size, workload.image_size, workload.channels))
    traced = jax.make_jaxpr(
        lambda x: model.apply(model.initial, x, train=False, key=None, mask=None)
    )
    total = 0
    for step in all_steps(traced(image)):
        if step.primitive.name == "conv_general_dilated":
            x, kernel = (v.aval for v in step.invars)
            # A gradient is three products, or two on the images, which need none. A Hessian
            # product doubles each of them, except on the images, which do not move.
            gradient, hessian = (2, 2) if x.shape == image.shape else (3, 6)
            a_step = gradient + hessian * (workload.gradient == "exact")
            passes = workload.shots * workload.inner_steps * a_step + workload.queries * gradient
            total += 2 * passes * step.outvars[0].aval.size * math.prod(kernel.shape[:3])
    return total * workload.ways * workload.tasks


def multiply_forever(lap: Lap) -> None:
    """A job for `race`, whose update is one large matrix product on all the cores."""
    matrix = jax.random.normal(jax.random.key(0), (_SIDE, _SIDE))
    square = jax.jit(lambda a: a @ a)
    run_laps(lambda: square(matrix).block_until_ready(), lambda: None, lap)
