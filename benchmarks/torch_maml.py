"""MAML in PyTorch, once for each way that people write it.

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
    is_residual = workload.network == "resnet12"
    features = (
        _resnet12(body, x, vmapped) if is_residual else conv4(body, x, workload.pool, vmapped)
    )
    return functional.cross_entropy(functional.linear(features, head, bias), y)


def _conv_norm(x: torch.Tensor, weights: Tensors, stride: int, vmapped: bool) -> torch.Tensor:
    kernel, scale, offset = weights
    x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    if not vmapped:
        return functional.batch_norm(x, None, None, scale, offset, training=True)
    # Under vmap, batch_norm's own scale and offset give inexact second derivatives.
    x = functional.batch_norm(x, None, None, training=True)
    return torch.addcmul(offset[:, None, None], x, scale[:, None, None])


def _resnet12(body: Tensors, x: torch.Tensor, vmapped: bool) -> torch.Tensor:
    for stage in range(0, len(body), 12):
        *inner, last, shortcut = (body[i : i + 3] for i in range(stage, stage + 12, 3))
        y = x
        for weights in inner:
            y = functional.leaky_relu(_conv_norm(y, weights, 1, vmapped), 0.1)
        y = _conv_norm(y, last, 1, vmapped) + _conv_norm(x, shortcut, 1, vmapped)
        x = functional.leaky_relu(functional.max_pool2d(y, 2), 0.1)
    return x.mean((2, 3))


def conv4(body: Tensors, x: torch.Tensor, pool: bool, vmapped: bool = False) -> torch.Tensor:
    for start in range(0, len(body), 3):
        x = _conv_norm(x, body[start : start + 3], 1 if pool else 2, vmapped)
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


def _inner_gradient(workload: Maml, fast: Tensors, task: Tensors) -> Tensors:
    is_exact = workload.gradient == "exact"
    return torch.autograd.grad(loss(workload, fast, *task[:2]), fast, create_graph=is_exact)


def autograd_loop(workload: Maml, weights: Tensors) -> MetaGradient:
    def task_gradient(task: Tensors) -> Tensors:
        fast = weights
        for _ in range(workload.inner_steps):
            grads = _inner_gradient(workload, fast, task)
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
        is_exact = workload.gradient == "exact"
        options = {"copy_initial_weights": False, "track_higher_grads": is_exact}
        with higher.innerloop_ctx(network, sgd, **options) as (fast, optimizer):
            for _ in range(workload.inner_steps):
                optimizer.step(fast(*task[:2]))
            targets = weights if is_exact else list(fast.parameters())
            return torch.autograd.grad(fast(*task[2:]), targets)

    return task_by_task(task_gradient)


def torchopt_loop(workload: Maml, weights: Tensors) -> MetaGradient:
    import torchopt

    sgd = torchopt.sgd(INNER_RATE)

    def task_gradient(task: Tensors) -> Tensors:
        fast = tuple(weights)
        state = sgd.init(fast)
        for _ in range(workload.inner_steps):
            grads = _inner_gradient(workload, fast, task)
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
            at = weights if workload.gradient == "exact" else [w.detach() for w in weights]
            grads = torch.func.grad(set_loss)(at, *task[:2])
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
