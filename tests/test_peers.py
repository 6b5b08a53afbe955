"""The benchmark's peers compute the same meta-gradient as metajax."""

import functools

import pytest

from benchmarks import problem, textbook_jax
from metajax import MetajaxError
from metajax.runs.paper_workloads import Arc, Lstm, MetaNet, Navigation
from metajax.runs.workloads import Maml, Mann, Metric, Ntm

pytestmark = pytest.mark.slow


class FirstLap(Exception):
    pass


def stop(updates):
    raise FirstLap


@functools.cache
def small_problem():
    return problem.make_problem(Maml(32, 3, 4, True, 3, 1, 2, 1, tasks=2))


def test_textbook_jax_agrees():
    with pytest.raises(FirstLap):
        textbook_jax.job(small_problem(), stop)


@pytest.mark.parametrize("peer", ["autograd", "higher", "torchopt", "torch.func"])
def test_pytorch_peers_agree(peer):
    for package in ("torch", "higher", "torchopt"):
        pytest.importorskip(package, reason="needs the benchmarks extra")
    from benchmarks import torch_jobs

    with pytest.raises(FirstLap):
        torch_jobs.job(peer, small_problem(), stop)


@pytest.mark.parametrize(
    "workload",
    [
        Maml(16, 1, 2, True, 3, 2, 2, 1, "resnet12", "first-order", tasks=2),
        Metric(16, 1, 4, 3, 2, 2, "protonet", tasks=2),
        Metric(16, 1, 4, 3, 2, 2, "matching", tasks=2),
        Mann(6, 9, 4, 2, 3, 3, 3, tasks=2),
        Ntm(6, 9, 4, 2, 3, tasks=2),
        Arc(8, 1, 5, 3, 1, 1, tasks=2),
        Lstm(16, 1, 4, 3, 1, 2, 2, tasks=2),
        MetaNet(16, 1, 4, 3, 2, 2, tasks=2),
        Navigation(6, 2, tasks=3),
    ],
)
def test_pytorch_agrees_on_the_other_learners(workload):
    pytest.importorskip("torch", reason="needs the benchmarks extra")
    from benchmarks import torch_jobs

    with pytest.raises(FirstLap):
        torch_jobs.job("autograd", problem.make_problem(workload), stop)


def test_disagreement_stops_a_comparison():
    with pytest.raises(MetajaxError, match="not doing the same work"):
        small_problem().require_agreement("peer", [1.000001 * g for g in small_problem().gradient])
