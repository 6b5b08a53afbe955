"""ProtoNets and Matching Nets in PyTorch."""

import functools

import torch
from torch.nn import functional

from benchmarks.torch_maml import MetaGradient, Tensors, conv4, task_by_task
from metajax.runs.workloads import READ_STEPS, Metric

_ENCODER_WEIGHTS = 12


def gradient(workload: Metric, weights: Tensors, compiled: bool) -> MetaGradient:
    body, added = weights[:_ENCODER_WEIGHTS], weights[_ENCODER_WEIGHTS:]
    embed = functools.partial(conv4, body, pool=True)
    embed = torch.compile(embed, dynamic=False) if compiled else embed

    def task_gradient(task: Tensors) -> Tensors:
        support_x, support_y, query_x, query_y = task
        embeddings = embed(torch.cat([support_x, query_x]))
        support, query = embeddings[: len(support_x)], embeddings[len(support_x) :]
        members = functional.one_hot(support_y, workload.ways).to(support.dtype)
        if workload.method == "protonet":
            centres = members.T @ support / workload.shots
            logits = 2 * query @ centres.T - centres.square().sum(1)
            return torch.autograd.grad(functional.cross_entropy(logits, query_y), weights)
        shares = _matching(added, support, members, query)
        return torch.autograd.grad(functional.nll_loss(shares.log(), query_y), weights)

    return task_by_task(task_gradient)


def lstm_step(gates: torch.Tensor, cell: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The forget gate's fixed bias is already in `gates`: see `with_forget_bias`."""
    enter, forget, candidate, leave = gates.chunk(4, -1)
    cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), candidate.tanh())
    return leave.sigmoid() * cell.tanh(), cell


def with_forget_bias(bias: torch.Tensor) -> torch.Tensor:
    return bias + (torch.arange(len(bias), device=bias.device) // (len(bias) // 4) == 1)


def _matching(
    weights: Tensors, support: torch.Tensor, members: torch.Tensor, query: torch.Tensor
) -> torch.Tensor:
    *sweeps, kernel, bias, log_scale = weights
    size = support.shape[1]
    order = (support @ torch.arange(1, size + 1).to(support).sin()).argsort()
    support, members = support[order], members[order]

    # PyTorch's own fused LSTM, given these weights.
    fused = []
    for matrix, offset in zip(sweeps[::2], sweeps[1::2], strict=True):
        halves = [half.contiguous() for half in matrix.chunk(2, 1)]
        fused += [*halves, with_forget_bias(offset), torch.zeros_like(offset)]
    start = [support.new_zeros(2, 1, size)] * 2
    swept = torch.lstm(support[:, None], start, fused, True, 1, 0.0, True, True, False)[0]
    support = support + swept.view(-1, 2, size).sum(1)

    entered = functional.linear(query, kernel[:, :size], with_forget_bias(bias))
    refined, cell = query, torch.zeros_like(query)
    for _ in range(READ_STEPS):
        read = (refined @ support.T).softmax(1) @ support
        gates = torch.addmm(entered, torch.cat([refined, read], 1), kernel[:, size:].T)
        output, cell = lstm_step(gates, cell)
        refined = query + output
    cosines = functional.normalize(refined) @ functional.normalize(support).T
    return (10 * log_scale.exp() * cosines).softmax(1) @ members
