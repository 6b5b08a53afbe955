"""Attentive Recurrent Comparators on pixels in PyTorch, with all tasks' pairs in one batch."""

import math

import torch
from torch.nn import functional

from benchmarks.torch_maml import MetaGradient, Tensors
from benchmarks.torch_metric import lstm_step, with_forget_bias
from metajax.runs.paper_workloads import Arc

_GLIMPSES, _SIZE = 8, 4


def gradient(workload: Arc, weights: Tensors, compiled: bool) -> MetaGradient:
    kernel, bias, window, window_bias, verdict, verdict_bias = weights
    side = workload.image_size
    pixels, grid = torch.arange(side).to(kernel), torch.arange(_SIZE).to(kernel) - (_SIZE - 1) / 2
    first_window = kernel.new_tensor([0, 0, 0.5])

    def step(images: torch.Tensor, output: torch.Tensor, cell: torch.Tensor) -> Tensors:
        placed = functional.linear(output, window, window_bias + first_window).tanh()
        centres, zoom = placed[:, :2, None, None], placed[:, 2:, None, None].abs()
        points = (side - 1) * (centres + 1) / 2 + side / _SIZE * (1 - zoom) * grid[:, None]
        width = (1 - 2 * zoom).exp()
        density = 1 / (math.pi * width * (1 + ((pixels - points) / width).square()))
        across, down = (density / (density.sum(3, keepdim=True) + 1e-4)).chunk(2, 1)
        view = (down @ images @ across.mT).permute(0, 2, 3, 1).flatten(1)
        gates = functional.linear(torch.cat([view, output], 1), kernel, with_forget_bias(bias))
        return lstm_step(gates, cell)

    def loss(first: torch.Tensor, second: torch.Tensor, same: torch.Tensor) -> torch.Tensor:
        output = cell = kernel.new_zeros(len(same), workload.width)
        for images in (first, second) * _GLIMPSES:
            output, cell = step(images, output, cell)
        log_odds = functional.linear(output, verdict, verdict_bias)[:, 0]
        return functional.binary_cross_entropy_with_logits(log_odds, same.to(log_odds))

    whole = torch.compile(loss, dynamic=False) if compiled else loss
    return lambda batch: torch.autograd.grad(whole(*(a.flatten(0, 1) for a in batch)), weights)
