"""What can be shown of CUDA and MPS without either.

torch's "meta" device stands in for one: it refuses CPU tensors and foreach kernels as MPS does.
Only the hardware's presence is pretended.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import tiny
from support.federation import mlp, sites

from textkiln import batch_hard_triplet_loss, supervised_contrastive_loss
from textkiln._support.devices import choose_device, worker_device
from textkiln.federated import simulate
from textkiln.fitting.objective import MAX_GRAD_NORM, Objective
from textkiln.fitting.outputs import Prototypes
from textkiln.model.recipe import Recipe
from textkiln.training.step import train_step


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)


@pytest.fixture
def a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def test_a_training_step_needs_no_foreach_kernel_and_no_cpu_tensor(encoder):
    loaded = tiny.load(encoder, 32, "meta")
    objective = Objective(loaded, Prototypes(np.eye(2, 32)), Recipe())
    batch = objective.batch(tiny.tickets()[0][:4], np.array([0, 1, 0, 1]))
    optimizer = torch.optim.SGD(objective.parameters())
    loss = train_step(lambda: objective(batch), optimizer, None, MAX_GRAD_NORM)
    assert loss.is_meta
    assert objective.head.vectors.grad.is_meta


@pytest.mark.parametrize("loss", [batch_hard_triplet_loss, supervised_contrastive_loss])
def test_metric_losses_take_labels_from_the_cpu(loss, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which "meta" lacks
    assert loss(torch.ones(4, 3, device="meta"), torch.tensor([0, 0, 1, 1])).is_meta


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_each_rank_and_worker_gets_its_own_gpu(name, four_gpus, monkeypatch):
    assert [worker_device(name, worker).index for worker in range(5)] == [0, 1, 2, 3, 0]
    for rank in range(4):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        assert choose_device(name) == torch.device("cuda", rank)


def test_several_ranks_on_a_mac_use_the_cpu(a_mac, monkeypatch):
    assert choose_device().type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert choose_device().type == "cpu"


def test_float64_on_a_mac_uses_the_cpu(a_mac):
    result = simulate(mlp().double(), sites(dtype=torch.float64), rounds=1, workers=1)
    assert next(result.model.parameters()).is_cpu
