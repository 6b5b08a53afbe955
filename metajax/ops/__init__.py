"""Pure array functions. All of them work under `jit`, `vmap` and derivatives of any order."""

from metajax.ops.attention import attend, class_attention, class_maxima
from metajax.ops.convolution import conv
from metajax.ops.distances import (
    cosine_similarities,
    mahalanobis_distances,
    prototypes,
    squared_distances,
    unit_length,
    weighted_l1_distances,
)
from metajax.ops.fast_path import as_written, fast_path
from metajax.ops.memory import (
    content_weights,
    interpolate,
    least_used,
    read_memory,
    sharpen,
    shift_weights,
    write_least_used,
    write_memory,
)
from metajax.ops.normalization import Statistics, batch_statistics
from metajax.ops.pairs import pair_loss, pair_masks, semi_hard_negatives, triplet_loss
from metajax.ops.pooling import max_pool, relu
from metajax.ops.recurrence import lstm_step, recur

__all__ = [
    "Statistics",
    "as_written",
    "attend",
    "batch_statistics",
    "class_attention",
    "class_maxima",
    "content_weights",
    "conv",
    "cosine_similarities",
    "fast_path",
    "interpolate",
    "least_used",
    "lstm_step",
    "mahalanobis_distances",
    "max_pool",
    "pair_loss",
    "pair_masks",
    "prototypes",
    "read_memory",
    "recur",
    "relu",
    "semi_hard_negatives",
    "sharpen",
    "shift_weights",
    "squared_distances",
    "triplet_loss",
    "unit_length",
    "weighted_l1_distances",
    "write_least_used",
    "write_memory",
]
