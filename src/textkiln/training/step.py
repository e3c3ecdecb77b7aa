"""The one training step, shared by central training and by every federated site."""

from collections.abc import Callable

import torch
from torch import Tensor

from textkiln.training.adversaries import Adversary


def train_step(
    compute_loss: Callable[[], Tensor],
    optimizer: torch.optim.Optimizer,
    adversary: Adversary | None = None,
    max_grad_norm: float | None = None,
) -> Tensor:
    """Update the optimiser's parameters from one batch, and return its clean loss."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    if adversary is None:
        loss = compute_loss()
        loss.backward()
    else:
        loss = adversary.backward(compute_loss)
    if max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
    optimizer.step()
    return loss.detach()
