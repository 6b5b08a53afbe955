"""The LSTM meta-learner and Meta Networks in PyTorch."""

import functools
import math

import torch
from torch.nn import functional

from benchmarks.torch_maml import MetaGradient, Tensors, conv4, task_by_task
from benchmarks.torch_metric import lstm_step, with_forget_bias
from metajax.runs.paper_workloads import Lstm, MetaNet

_ENCODER_WEIGHTS, _CHUNKS, _GAIN = 12, 5, 0.1


def _encoded(x: torch.Tensor, digits: float) -> torch.Tensor:
    x, least = x.detach(), math.exp(-digits)
    return torch.stack([x.abs().clamp_min(least).log() / digits, (x / least).clamp(-1, 1)], -1)


def _joined(tensors: Tensors, start: int = 0) -> torch.Tensor:
    return torch.cat([each.flatten(start) for each in tensors], start)


def _parted(flat: torch.Tensor, like: Tensors) -> Tensors:
    parts = flat.split([each.numel() for each in like], -1)
    return [part.unflatten(-1, each.shape) for part, each in zip(parts, like, strict=True)]


def lstm_gradient(workload: Lstm, weights: Tensors, compiled: bool) -> MetaGradient:
    *initial, kernel, bias, to_gates, gates_bias, carry = weights

    def loss(flat: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        *body, head, offset = _parted(flat, initial)
        return functional.cross_entropy(functional.linear(conv4(body, x, True), head, offset), y)

    def rule(flat: torch.Tensor, slope: torch.Tensor, value: torch.Tensor, state: Tensors) -> tuple:
        output, cell, gates = state
        shared = functional.linear(_encoded(value, 10), kernel[:, :2], with_forget_bias(bias))
        seen = torch.cat([_encoded(slope, 10), output], 1)
        output, cell = lstm_step(functional.linear(seen, kernel[:, 2:], shared), cell)
        # Gates lie along the first axis: along the last, torch.compile gets their gradient wrong.
        entered = torch.addmm(gates_bias[:, None], to_gates[:, :-1], output.T)
        gates = torch.addcmul(carry[:, None] * gates + entered, to_gates[:, -1:], flat)
        forget, enter = gates.sigmoid()
        return forget * flat - enter * slope, (output, cell, gates)

    # torch.compile cannot differentiate twice, so the support set's loss stays eager.
    step, query_loss = (torch.compile(f, dynamic=False) if compiled else f for f in (rule, loss))

    def task_gradient(task: Tensors) -> Tensors:
        flat, units = _joined(initial), len(kernel) // 4
        state = (
            *(flat.new_zeros(len(flat), units) for _ in range(2)),
            flat.new_zeros(2, len(flat)),
        )
        for _ in range(workload.inner_steps):
            value = loss(flat, *task[:2])
            (slope,) = torch.autograd.grad(value, flat, create_graph=workload.gradient == "exact")
            flat, state = step(flat, slope, value.detach(), state)
        return torch.autograd.grad(query_loss(flat, *task[2:]), weights)

    return task_by_task(task_gradient)


def _through(
    layers: Tensors, x: torch.Tensor, fast: Tensors = (), shares: torch.Tensor | None = None
) -> torch.Tensor:
    for index in (0, 1):
        paths = [functional.linear(x, *layers[2 * index : 2 * index + 2])]
        if fast and shares is None:
            paths.append(functional.linear(x, fast[index]))
        elif fast:
            paths.append(torch.einsum("qs,sqo->qo", shares, x @ fast[index].mT))
        x = sum(paths if index else map(functional.relu, paths))
    return x


def _cosines(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = (x * (x.square().sum(1, keepdim=True) + 1e-12).rsqrt() for x in (a, b))
    return a @ b.T


def meta_net_gradient(workload: MetaNet, weights: Tensors, compiled: bool) -> MetaGradient:
    body, added = weights[:_ENCODER_WEIGHTS], weights[_ENCODER_WEIGHTS:]
    keys, classifier, (kernel, bias, *readout) = added[:4], added[4:8], added[8:12]
    *generator, log_scale = added[12:]

    def slopes(layers: Tensors, loss: object, *batched: torch.Tensor) -> torch.Tensor:
        first, first_bias, second, second_bias = (each.detach() for each in layers)

        def of_kernels(kernels: Tensors, *row: torch.Tensor) -> torch.Tensor:
            return loss([kernels[0], first_bias, kernels[1], second_bias], *row)

        each = torch.vmap(functools.partial(torch.func.grad(of_kernels), (first, second)))
        return _joined(each(*batched), 1)

    def gradients(x: torch.Tensor, y: torch.Tensor) -> Tensors:
        def separation(layers: Tensors, is_counted: torch.Tensor) -> torch.Tensor:
            embedded = _through(layers, x)
            shares = (_cosines(embedded, embedded).softmax(1) * (y[:, None] == y)).sum(1)
            return -(shares.log() * is_counted).sum() / is_counted.sum().clamp_min(1)

        def example(layers: Tensors, row: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
            return functional.cross_entropy(_through(layers, row), label)

        places = torch.arange(1, len(x) + 1, device=x.device)
        in_chunk = places % _CHUNKS == torch.arange(_CHUNKS, device=x.device)[:, None]
        return slopes(keys, separation, in_chunk), slopes(classifier, example, x, y)

    def loss(
        support: torch.Tensor, query: torch.Tensor, y: torch.Tensor, given: Tensors
    ) -> torch.Tensor:
        by_chunk, by_example = (_encoded(each, 7) for each in given)
        output = cell = support.new_zeros(by_chunk.shape[1], len(kernel) // 4)
        for seen in by_chunk:
            gates = functional.linear(torch.cat([seen, output], 1), kernel, with_forget_bias(bias))
            output, cell = lstm_step(gates, cell)
        task = _parted(_GAIN * functional.linear(output, *readout)[:, 0], keys[::2])
        hidden = functional.linear(by_example, *generator[:2]).relu()
        made = functional.linear(functional.linear(hidden, *generator[2:4]).relu(), *generator[4:])
        examples = _parted(_GAIN * (made[..., 0] - by_example[..., 1]), classifier[::2])
        cosines = _cosines(_through(keys, query, task), _through(keys, support, task))
        shares = (10 * log_scale.exp() * cosines).softmax(1)
        return functional.cross_entropy(_through(classifier, query, examples, shares), y)

    parts = (functools.partial(conv4, body, pool=True), gradients, loss)
    embed, measure, rest = (torch.compile(f, dynamic=False) if compiled else f for f in parts)

    def task_gradient(task: Tensors) -> Tensors:
        support_x, support_y, query_x, query_y = task
        support, query = embed(torch.cat([support_x, query_x])).tensor_split([len(support_x)])
        given = measure(support.detach(), support_y)
        return torch.autograd.grad(rest(support, query, query_y, given), weights)

    return task_by_task(task_gradient)
