"""MAML on 2-D navigation in PyTorch, with the tasks' rollouts and updates batched."""

import torch

from benchmarks.torch_maml import MetaGradient, Tensors
from metajax.runs.paper_workloads import Navigation

_RATE, _DISCOUNT = 0.1, 0.99


def _means(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    for index in range(0, 6, 2):
        x = torch.baddbmm(weights[index + 1][:, None], x.relu() if index else x, weights[index].mT)
    return x


def _move(
    weights: Tensors,
    goals: torch.Tensor,
    noise: torch.Tensor,
    at: torch.Tensor,
    running: torch.Tensor,
) -> Tensors:
    action = torch.addcmul(_means(weights, at), weights[-1].exp()[:, None], noise)
    moved = at + 0.1 * action.clamp(-1, 1)
    offset = moved - goals[:, None]
    still = running & (offset.abs() >= 0.01).any(2)
    return action, -offset.norm(dim=2) * running, torch.where(still[..., None], moved, at), still


def _advantages(seen: torch.Tensor, rewards: torch.Tensor, running: torch.Tensor) -> Tensors:
    """From (tasks, steps, trajectories, ...), the inner and the outer objective's flat weights."""
    steps = torch.arange(rewards.shape[1]).to(rewards)
    returns = ((_DISCOUNT ** (steps - steps[:, None])).triu() @ rewards).flatten(1)[..., None]
    powers = (2 * steps / steps[-1] - 1)[:, None, None] ** torch.arange(4).to(rewards)
    features = torch.cat([seen, seen.square(), powers.expand(*rewards.shape, 4)], 3)
    features = (features * running[..., None]).flatten(1, 2)
    features = features * (features.square().sum(1, keepdim=True) + 1e-12).rsqrt()
    gram = features.mT @ features + 1e-5 * torch.eye(features.shape[2]).to(rewards)
    surprises = (returns - features @ torch.linalg.solve(gram, features.mT @ returns))[..., 0]
    count = running.sum((1, 2))[:, None]
    scale = (surprises.square().sum(1, keepdim=True) / count).sqrt() + 1e-8
    return surprises / scale / count, surprises / rewards.shape[2]


def _gain(
    weights: Tensors, seen: torch.Tensor, actions: torch.Tensor, advantages: torch.Tensor
) -> torch.Tensor:
    """LVC, which on its own trajectories is the clipped surrogate too."""
    spread = weights[-1][:, None]
    logs = -(((actions - _means(weights, seen)) / spread.exp()).square() / 2 + spread).sum(2)
    return ((logs - logs.detach()).exp() * advantages).sum()


def gradient(workload: Navigation, weights: Tensors, compiled: bool) -> MetaGradient:
    # torch.compile cannot differentiate twice, so the inner objective stays eager.
    parts = (_move, _advantages, _gain)
    move, judge, outer = (torch.compile(f, dynamic=False) if compiled else f for f in parts)

    @torch.no_grad()
    def gather(fast: Tensors, goals: torch.Tensor, noises: torch.Tensor) -> Tensors:
        fast, at, records = [w.detach() for w in fast], torch.zeros_like(noises[:, 0]), []
        running = torch.ones_like(at[..., 0], dtype=torch.bool)
        for noise in noises.unbind(1):
            action, reward, moved, still = move(fast, goals, noise, at, running)
            records.append((at, action, reward, running))
            at, running = moved, still
        seen, actions, rewards, ran = (torch.stack(each, 1) for each in zip(*records, strict=True))
        return seen.flatten(1, 2), actions.flatten(1, 2), *judge(seen, rewards, ran)

    def meta_gradient(batch: Tensors) -> Tensors:
        goals, first, *later = batch
        fast, total = [w.expand(len(goals), *w.shape) for w in weights], 0
        *taken, inner, _ = gather(fast, goals, first)
        for noises in later:
            is_exact = workload.gradient == "exact"
            slopes = torch.autograd.grad(_gain(fast, *taken, inner), fast, create_graph=is_exact)
            fast = [w.add(slope, alpha=_RATE) for w, slope in zip(fast, slopes, strict=True)]
            *taken, inner, gains = gather(fast, goals, noises)
            total = total + outer(fast, *taken, gains)
        return torch.autograd.grad(-total / (len(goals) * len(later)), weights)

    return meta_gradient
