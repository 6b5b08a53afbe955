"""Pure array functions. All of them work under `jit`, `vmap` and derivatives of any order."""

from metajax.ops.attention import attend, class_attention, class_maxima
from metajax.ops.convolution import conv
from metajax.ops.coordinates import log_and_sign
from metajax.ops.distances import (
    cosine_similarities,
    mahalanobis_distances,
    prototypes,
    squared_distances,
    unit_length,
    weighted_l1_distances,
)
from metajax.ops.fast_path import as_written, fast_path
from metajax.ops.glimpses import cauchy_filters, glimpse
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
from metajax.ops.pairs import (
    contrastive_loss,
    pair_loss,
    pair_masks,
    semi_hard_negatives,
    triplet_loss,
)
from metajax.ops.policy_gradients import (
    clipped_surrogate,
    dice_objective,
    lvc_objective,
    rewards_to_go,
)
from metajax.ops.pooling import max_pool, relu
from metajax.ops.recurrence import lstm_step, recur

__all__ = [
    "Statistics",
    "as_written",
    "attend",
    "batch_statistics",
    "cauchy_filters",
    "class_attention",
    "class_maxima",
    "clipped_surrogate",
    "content_weights",
    "contrastive_loss",
    "conv",
    "cosine_similarities",
    "dice_objective",
    "fast_path",
    "glimpse",
    "interpolate",
    "least_used",
    "log_and_sign",
    "lstm_step",
    "lvc_objective",
    "mahalanobis_distances",
    "max_pool",
    "pair_loss",
    "pair_masks",
    "prototypes",
    "read_memory",
    "recur",
    "relu",
    "rewards_to_go",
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
