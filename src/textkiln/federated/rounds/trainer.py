"""A site's part in a round."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from textkiln.errors import require
from textkiln.federated.messages import Order, Transport, Update
from textkiln.federated.rounds.seeding import seeded
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import Strategy, overrides
from textkiln.federated.weights import (
    Weights,
    fault,
    read_weights,
    trainable,
    travelling,
    write_weights,
)
from textkiln.training.adversaries import Adversary
from textkiln.training.step import train_step

LocalStep = Callable[[nn.Module, Any, Optimizer], Any]


class SiteTask(ABC):
    """A model, and how a site trains it on its `examples`. Each worker is sent a copy."""

    max_grad_norm: float | None = None
    local_step: LocalStep | None = None  # in place of the usual one

    @property
    @abstractmethod
    def template(self) -> nn.Module:
        """The model that training starts from, only to be read."""

    @abstractmethod
    def model(self, device: torch.device) -> nn.Module:
        """A model of the caller's own, which it may change."""

    @abstractmethod
    def optimizer(self, model: nn.Module, settings: Rounds) -> Optimizer: ...

    @abstractmethod
    def adversary(self, model: nn.Module) -> Adversary | None: ...

    @abstractmethod
    def batches(self, model: Any, examples: Any, settings: Rounds, seed: int) -> Iterator[Any]: ...

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any) -> Tensor: ...

    def fresh(self, model: nn.Module) -> nn.Module:
        """For one site's turn. A copy, if training can leave more behind in it than its weights."""
        return model

    def quicken(self, model: nn.Module, settings: Rounds, strategy: Strategy) -> None:
        """Change a `fresh` model so that it takes the same steps in less time."""
        return

    def generators(self, examples: Any) -> list[Any]:
        """Any that a site's data keeps, besides the global ones."""
        return []

    def together(
        self, sites: Mapping[str, Any], settings: Rounds, strategy: Strategy, device: torch.device
    ) -> Transport | None:
        """A way to train a round's sites all at once, if the task has one for these."""
        return None

    def holding(self, weights: Weights, device: torch.device) -> nn.Module:
        """A model with a coordinator's weights."""
        _require_fit(weights, model := self.model(device))
        write_weights(travelling(model), weights)
        return model


@dataclass(frozen=True)
class Turn:
    """One site in one round."""

    task: SiteTask
    model: nn.Module
    adversary: Adversary | None

    def step(self, loss: Callable[..., Tensor], batch: Any, optimizer: Optimizer) -> Any:
        if self.task.local_step:
            return self.task.local_step(self.model, batch, optimizer)
        return train_step(partial(loss, self.model, batch), optimizer, self.adversary)


class SiteTrainer:
    """Plays any site in turn with one model, so memory does not grow with the sites."""

    def __init__(
        self,
        task: SiteTask,
        sites: Mapping[str, Any],
        settings: Rounds,
        device: torch.device,
        threads: int = 1,
    ) -> None:
        self._task, self._settings, self._device, self._threads = task, settings, device, threads
        self._sites, self._model = sites, task.model(device)
        self.parameters = list(trainable(self._model))

    def require_fit(self, weights: Weights) -> None:
        _require_fit(weights, self._model)

    def __call__(self, order: Order) -> Update:
        examples = self._sites[order.site]
        task, model, before = self._task, self._task.fresh(self._model), torch.get_num_threads()
        write_weights(travelling(model), order.weights | order.local)
        strategy = copy.deepcopy(order.strategy) or self._settings.new_strategy()
        strategy.weights = copy.deepcopy(order.weights) if order.strategy else order.weights
        strategy.received = order.correction
        strategy.parameters = [name for name in self.parameters if name in order.weights]
        strategy.round, strategy._turn = order.round, Turn(task, model, task.adversary(model))
        task.quicken(model, self._settings, strategy)
        optimizer = task.optimizer(model.train(), self._settings)

        # As a hook, this also reaches a step that a user wrote.
        def before_step(*_: Any) -> None:
            with torch.no_grad():
                strategy.adjust_gradients(model)
            if task.max_grad_norm is not None:
                groups = optimizer.param_groups
                nn.utils.clip_grad_norm_(
                    [p for g in groups for p in g["params"]], task.max_grad_norm
                )

        if task.max_grad_norm is not None or overrides(strategy, "adjust_gradients"):
            optimizer.register_step_pre_hook(before_step)
        # The number of threads sets the order of sums.
        torch.set_num_threads(self._threads)
        try:
            with seeded(order.seed, self._device, task.generators(examples)), torch.enable_grad():
                batches = task.batches(model, examples, self._settings, order.seed)
                losses = [_value(strategy.local_step(model, b, optimizer)) for b in batches]
        finally:
            torch.set_num_threads(before)
        # A batch whose targets are all ignored has no loss.
        weights, loss = read_weights(travelling(model)), torch.stack(losses).nanmean().item()
        local = {name: weights.pop(name) for name in order.local}
        return Update(order.site, weights, len(examples), len(losses), loss, local)


def _require_fit(weights: Weights, model: nn.Module) -> None:
    cause = fault(weights, read_weights(travelling(model)))
    require(not cause, f"The coordinator's weights do not fit: {cause}.")


def _value(loss: Any) -> Tensor:
    return (
        loss.detach()
        if isinstance(loss, Tensor)
        else torch.tensor(math.nan if loss is None else float(loss))
    )
