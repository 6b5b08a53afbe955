"""MANN and the Neural Turing Machine in PyTorch, with all the tasks in one batch."""

import functools

import torch
from torch.nn import functional

from benchmarks.torch_maml import MetaGradient, Tensors
from benchmarks.torch_metric import lstm_step, with_forget_bias
from metajax.learners.ntm import ADVANCE_BIAS, GATE_BIAS
from metajax.runs.workloads import Mann, Memory

# Compiling a few steps together spreads the cost of entering compiled code.
_STEPS_A_PROGRAM = 5
_EMPTY, _DECAY = 1e-3, 0.99


def gradient(workload: Memory, weights: Tensors, compiled: bool) -> MetaGradient:
    entry, entry_bias, feedback, to_commands, command_bias, last, last_bias = weights
    access = _least_used if isinstance(workload, Mann) else _turing
    # The NTM's fixed biases cost nothing a step once they join the learned ones.
    fixed, width = torch.zeros_like(command_bias).view(workload.heads, -1), workload.width
    if not isinstance(workload, Mann):
        fixed[:, [width + 4, 2 * width + 10]], fixed[:, 2 * width + 8] = GATE_BIAS, ADVANCE_BIAS

    def some_steps(entered: torch.Tensor, bias: torch.Tensor, *state: torch.Tensor) -> Tensors:
        (view, cell, *memory), views = state, []
        for inputs in entered:
            output, cell = lstm_step(torch.addmm(inputs, view, feedback.T), cell)
            commands = functional.linear(output, to_commands, bias).unflatten(
                1, (workload.heads, -1)
            )
            memory = access(commands, *memory)
            view = torch.cat([output, (memory[1] @ memory[0]).flatten(1)], 1)
            views.append(view)
        return torch.stack(views), view, cell, *memory

    run = torch.compile(some_steps, dynamic=False) if compiled else some_steps

    def outputs(x: torch.Tensor) -> torch.Tensor:
        tasks, heads, rows = len(x), workload.heads, workload.rows
        start = torch.eye(heads, rows).to(x).expand(tasks, -1, -1)
        state = [x.new_zeros(tasks, last.shape[1]), x.new_zeros(tasks, workload.units)]
        state += [x.new_zeros(tasks, rows, workload.width), start]
        # topk breaks ties in no set order, where metajax takes the first row.
        usage = 1e-12 * torch.arange(rows).to(x).expand(tasks, -1)
        state += [usage if isinstance(workload, Mann) else start]
        # A first state that looks like the later ones saves compiling another program.
        state = [a.contiguous().requires_grad_(a.shape != (tasks, rows)) for a in state]
        entered, views = (
            functional.linear(x.transpose(0, 1), entry, with_forget_bias(entry_bias)),
            [],
        )
        bias = command_bias + fixed.flatten()
        for part in entered.split(_STEPS_A_PROGRAM if compiled else len(entered)):
            seen, *state = run(part, bias, *state)
            views.append(seen)
        return functional.linear(torch.cat(views), last, last_bias).transpose(0, 1)

    def batch_gradient(batch: Tensors) -> Tensors:
        x, y = batch[:2]
        if isinstance(workload, Mann):
            late = functional.pad(functional.one_hot(y[:, :-1], workload.ways), (0, 0, 1, 0))
            logits = outputs(torch.cat([x.flatten(2), late], 2))
            loss = functional.cross_entropy(logits.flatten(0, 1), y.flatten())
        else:
            losses = functional.binary_cross_entropy_with_logits(outputs(x), y, reduction="none")
            loss = ((losses.mean(2) * batch[2]).sum(1) / batch[2].sum(1)).mean()
        return torch.autograd.grad(loss, weights)

    return batch_gradient


def _inverse_length(x: torch.Tensor) -> torch.Tensor:
    return ((x * x).sum(-1, keepdim=True) + _EMPTY**2).rsqrt()


def _content(memory: torch.Tensor, keys: torch.Tensor, strengths: torch.Tensor) -> torch.Tensor:
    scaled = keys * (strengths * _inverse_length(keys))
    return (scaled @ memory.mT * _inverse_length(memory).mT).softmax(2)


def _least_used(
    commands: torch.Tensor, memory: torch.Tensor, reads: torch.Tensor, usage: torch.Tensor
) -> Tensors:
    width = memory.shape[2]
    keys, strengths, add, gates = commands.split([width, 1, width, 1], 2)
    rows = usage.topk(reads.shape[1], largest=False).indices
    free = torch.zeros_like(reads).scatter_(2, rows[..., None], 1)
    writes = torch.lerp(free, reads, gates.sigmoid())
    memory = torch.baddbmm(memory * (1 - free[:, 0, :, None]), writes.mT, add.tanh())
    reads = _content(memory, keys.tanh(), 10 * functional.softplus(strengths))
    return memory, reads, _DECAY * usage + (reads + writes).detach().sum(1)


def _address(memory: torch.Tensor, before: torch.Tensor, commands: torch.Tensor) -> torch.Tensor:
    keys, shifts, strengths, gates, powers = commands.split([memory.shape[2], 3, 1, 1, 1], 2)
    weights = _content(memory, keys.tanh(), functional.softplus(strengths))
    weights = torch.lerp(before, weights, gates.sigmoid())
    back, stay, on = shifts.softmax(2).chunk(3, 2)
    weights = (stay * weights).addcmul(back, weights.roll(-1, 2)).addcmul(on, weights.roll(1, 2))
    return ((1 + functional.softplus(powers)) * (weights + 1e-12).log()).softmax(2)


def _turing(
    commands: torch.Tensor, memory: torch.Tensor, reads: torch.Tensor, writes: torch.Tensor
) -> Tensors:
    width = memory.shape[2]
    to_read, to_write, erase, add = commands.split([width + 6, width + 6, width, width], 2)
    writes = _address(memory, writes, to_write)
    erased = (writes[..., None] * erase.sigmoid()[:, :, None]).unbind(1)
    memory = functools.reduce(lambda m, e: m.addcmul(m, e, value=-1), erased, memory)
    memory = torch.baddbmm(memory, writes.mT, add.tanh())
    return memory, _address(memory, reads, to_read), writes
