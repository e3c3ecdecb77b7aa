"""A site's part in a round."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor, nn

from textkiln.federated.messages import Order, Update
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import read_weights, trainable, travelling, write_weights
from textkiln.training.adversaries import Adversary
from textkiln.training.step import train_step


class Task(Protocol):
    """A model and the sites' data. It is sent to each worker, so it should be cheap to pickle."""

    @property
    def max_grad_norm(self) -> float | None: ...

    def rows(self, site: int) -> int: ...

    def model(self, device: torch.device) -> nn.Module:
        """A model of the caller's own, which it may change."""

    def optimizer(self, model: nn.Module, settings: Rounds) -> torch.optim.Optimizer: ...

    def adversary(self, model: nn.Module) -> Adversary | None: ...

    def losses(
        self, model: nn.Module, site: int, settings: Rounds, seed: int
    ) -> Iterator[Callable[[], Tensor]]:
        """For each of the round's batches, a function that computes its loss."""


class SiteTrainer:
    """Plays any site in turn with one model, so memory does not grow with the sites."""

    def __init__(
        self, task: Task, settings: Rounds, device: torch.device, threads: int = 1
    ) -> None:
        self._task, self._settings, self._device, self._threads = task, settings, device, threads
        self._model = task.model(device)

    def __call__(self, order: Order) -> Update:
        task, model = self._task, self._model
        write_weights(travelling(model), order.weights)
        model.train()
        optimizer, adversary = task.optimizer(model, self._settings), task.adversary(model)
        adjust = self._gradient_adjustment(order)
        with _reproducible(order.seed, self._device, self._threads):
            losses = [
                train_step(compute_loss, optimizer, adversary, task.max_grad_norm, adjust)
                for compute_loss in task.losses(model, order.site, self._settings, order.seed)
            ]
        loss = torch.stack(losses).mean().item()
        weights = read_weights(travelling(model))
        return Update(order.site, weights, task.rows(order.site), len(losses), loss)

    def _gradient_adjustment(self, order: Order) -> Callable[[], None] | None:
        if not (strategy := self._settings.new_strategy()).adjusts_gradients:
            return None
        terms = [
            (p, strategy.gradient_term(order, n, p)) for n, p in trainable(self._model).items()
        ]

        @torch.no_grad()
        def adjust() -> None:
            for parameter, term in terms:
                parameter.grad = term() + (0 if parameter.grad is None else parameter.grad)

        return adjust


@contextmanager
def _reproducible(seed: int, device: torch.device, threads: int) -> Iterator[None]:
    """Fix dropout's draws and the order of sums, whichever process runs the site."""
    before = torch.get_num_threads()
    # Seeding reaches every GPU, so every GPU's state must be put back.
    accelerators = range(torch.get_device_module(device).device_count() * (device.type != "cpu"))
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        (torch.manual_seed if accelerators else torch.default_generator.manual_seed)(seed)
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
