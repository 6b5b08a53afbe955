"""Pure array functions. All of them work under `jit`, `vmap` and derivatives of any order."""

from metajax.ops.blocks import conv_block
from metajax.ops.convolution import conv
from metajax.ops.distances import prototypes, squared_distances
from metajax.ops.normalization import Statistics, batch_statistics, normalize
from metajax.ops.pooling import max_pool, relu

__all__ = [
    "Statistics",
    "batch_statistics",
    "conv",
    "conv_block",
    "max_pool",
    "normalize",
    "prototypes",
    "relu",
    "squared_distances",
]
