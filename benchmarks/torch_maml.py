"""Exact MAML in PyTorch, once for each way that people write it.

Each peer takes the workload and the weights, and returns a function from a batch of tasks to
the mean meta-gradient.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from metajax.runs.workloads import INNER_RATE, Maml

Tensors = Sequence[torch.Tensor]
MetaGradient = Callable[[Tensors], Tensors]


def loss(
    workload: Maml, weights: Tensors, x: torch.Tensor, y: torch.Tensor, *, vmapped: bool = False
) -> torch.Tensor:
    *body, head, bias = weights
    if workload.image_size is None:
        for kernel, offset in zip(body[::2], body[1::2], strict=True):
            x = functional.relu(functional.linear(x, kernel, offset))
        return functional.mse_loss(functional.linear(x, head, bias), y)
    features = conv4(body, x, workload.pool, vmapped)
    return functional.cross_entropy(functional.linear(features, head, bias), y)


def conv4(body: Tensors, x: torch.Tensor, pool: bool, vmapped: bool = False) -> torch.Tensor:
    for kernel, scale, offset in zip(body[::3], body[1::3], body[2::3], strict=True):
        x = functional.conv2d(x, kernel, stride=1 if pool else 2, padding=1)
        if vmapped:
            # Under vmap, batch_norm's own scale and offset give inexact second derivatives.
            x = functional.batch_norm(x, None, None, training=True)
            x = torch.addcmul(offset[:, None, None], x, scale[:, None, None])
        else:
            x = functional.batch_norm(x, None, None, scale, offset, training=True)
        # Pooling first gives the same result, and leaves ReLU a quarter of the work.
        x = functional.relu(functional.max_pool2d(x, 2) if pool else x)
    return x.permute(0, 2, 3, 1).flatten(1) if pool else x.mean((2, 3))


def task_by_task(task_gradient: MetaGradient) -> MetaGradient:
    def mean(batch: Tensors) -> Tensors:
        tasks = zip(*batch, strict=True)
        total = [g.clone() for g in task_gradient(next(tasks))]
        for task in tasks:
            torch._foreach_add_(total, list(task_gradient(task)))
        return torch._foreach_div(total, len(batch[0]))

    return mean


def _descend(weights: Tensors, grads: Tensors) -> Tensors:
    return [w.sub(g, alpha=INNER_RATE) for w, g in zip(weights, grads, strict=True)]


def autograd_loop(workload: Maml, weights: Tensors) -> MetaGradient:
    def task_gradient(task: Tensors) -> Tensors:
        fast = weights
        for _ in range(workload.inner_steps):
            grads = torch.autograd.grad(loss(workload, fast, *task[:2]), fast, create_graph=True)
            fast = _descend(fast, grads)
        return torch.autograd.grad(loss(workload, fast, *task[2:]), weights)

    return task_by_task(task_gradient)


def higher_loop(workload: Maml, weights: Tensors) -> MetaGradient:
    import higher

    names = [f"weight{index}" for index in range(len(weights))]

    class Network(torch.nn.Module):
        def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return loss(workload, [getattr(self, name) for name in names], x, y)

    network, sgd = Network(), torch.optim.SGD(weights, INNER_RATE)
    for name, weight in zip(names, weights, strict=True):
        network.register_parameter(name, weight)

    def task_gradient(task: Tensors) -> Tensors:
        with higher.innerloop_ctx(network, sgd, copy_initial_weights=False) as (fast, optimizer):
            for _ in range(workload.inner_steps):
                optimizer.step(fast(*task[:2]))
            return torch.autograd.grad(fast(*task[2:]), weights)

    return task_by_task(task_gradient)


def torchopt_loop(workload: Maml, weights: Tensors) -> MetaGradient:
    import torchopt

    sgd = torchopt.sgd(INNER_RATE)

    def task_gradient(task: Tensors) -> Tensors:
        fast = tuple(weights)
        state = sgd.init(fast)
        for _ in range(workload.inner_steps):
            grads = torch.autograd.grad(loss(workload, fast, *task[:2]), fast, create_graph=True)
            updates, state = sgd.update(grads, state, inplace=False)
            fast = torchopt.apply_updates(fast, updates, inplace=False)
        return torch.autograd.grad(loss(workload, fast, *task[2:]), weights)

    return task_by_task(task_gradient)


def torch_func(
    workload: Maml, weights: Tensors, *, width: int, compiled: bool = False
) -> MetaGradient:
    """`torch.func`, with `width` tasks under each `vmap`; `width` divides their number."""

    set_loss = functools.partial(loss, workload, vmapped=width > 1)

    def task_loss(weights: Tensors, task: Tensors) -> torch.Tensor:
        for _ in range(workload.inner_steps):
            grads = torch.func.grad(set_loss)(weights, *task[:2])
            weights = _descend(weights, grads)
        return set_loss(weights, *task[2:])

    def group_loss(weights: Tensors, group: Tensors) -> torch.Tensor:
        if width == 1:
            return task_loss(weights, [a[0] for a in group])
        return torch.vmap(task_loss, (None, 0))(weights, group).mean()

    detached = [w.detach() for w in weights]
    programs: list[Callable[..., Tensors]] = []

    def group_gradient(group: Tensors) -> Tensors:
        if not compiled:
            return torch.autograd.grad(group_loss(list(weights), list(group)), weights)
        if not programs:
            # torch.compile cannot differentiate twice, so hand it the whole traced gradient.
            traced = make_fx(lambda w, g: torch.func.grad(group_loss)(w, g))(detached, list(group))
            programs.append(torch.compile(traced, dynamic=False))
        return programs[0](detached, list(group))

    over_groups = task_by_task(group_gradient)

    def gradient(batch: Tensors) -> Tensors:
        if width == len(batch[0]):
            return group_gradient(batch)
        return over_groups([a.unflatten(0, (-1, width)) for a in batch])

    return gradient
