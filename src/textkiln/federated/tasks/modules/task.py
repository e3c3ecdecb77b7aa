"""A user's model, with the way that sites train it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from textkiln.errors import require
from textkiln.federated.messages import Transport
from textkiln.federated.rounds import lora
from textkiln.federated.rounds.copying import allow_pickling, copied
from textkiln.federated.rounds.seeding import generators_in
from textkiln.federated.rounds.trainer import LocalStep, SiteTask
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import Strategy, acts_at_sites
from textkiln.federated.tasks.modules.batched_mlp import BatchedTransport, can_batch
from textkiln.federated.tasks.modules.calling import Caller
from textkiln.federated.tasks.modules.losses import Criterion, Loss
from textkiln.federated.tasks.modules.optimizers import Factory, make_optimizer
from textkiln.federated.tasks.modules.quick_layers import quicken
from textkiln.federated.tasks.modules.rows import Collate, Rows
from textkiln.training.adversaries import Adversary
from textkiln.training.batches import Batches

_FROZEN_VALUES_TO_SHARE = 10_000_000


@dataclass
class ModuleTask(SiteTask):
    given: nn.Module
    loss_function: Loss = nn.functional.cross_entropy
    collate: Collate | None = None
    make_optimizer: Factory | None = None
    make_adversary: Callable[[nn.Module], Adversary] | None = None
    local_step: LocalStep | None = None
    rank: int | None = None  # of LoRA's adapters
    seed: int = 0  # of those
    quick: bool = True  # whether plain networks may have faster layers

    def __post_init__(self) -> None:
        model = self.given
        require(
            isinstance(model, nn.Module),
            f"The model is a {type(model).__name__}, not an nn.Module.",
        )
        require(
            not any(map(nn.parameter.is_lazy, model.parameters())),
            "The model has lazy layers. Run it once on a batch first, to size them.",
        )
        require(
            not (self.local_step and self.make_adversary),
            "A local_step= takes the place of the adversary's step. Call the adversary inside it.",
        )
        self.call, self.criterion = Caller(model), Criterion(self.loss_function, model)
        self._template = model
        if self.rank is not None:
            self._template = model = copied(model)
            lora.add_adapters(model, self.rank, self.seed, lora.head_of(model))
        trained = [p for p in model.parameters() if p.requires_grad]
        require(trained, "The model has no trainable parameters.")
        self.dtype = next(
            (p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32
        )
        self._normalises = any(isinstance(part, _BatchNorm) for part in model.modules())

    def __getstate__(self) -> dict[str, Any]:
        allow_pickling(self.given)
        return vars(self)

    @property
    def template(self) -> nn.Module:
        return self._template

    def read(self, source: Any) -> Rows:
        return source if isinstance(source, Rows) else Rows(source, self.collate, self.dtype)

    def plain(self, model: nn.Module) -> nn.Module:
        """A trained model in the form that the user gave."""
        if self.rank is None:
            return model
        model, given = lora.merged(model), dict(self.given.named_parameters())
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(given[name].requires_grad)
        return model

    def model(self, device: torch.device) -> nn.Module:
        return copied(self.template).to(device)

    def fresh(self, model: nn.Module) -> nn.Module:
        """Counters, caches and hidden states must not pass from one site to the next."""
        frozen = [p for p in model.parameters() if not p.requires_grad]
        large = sum(p.numel() for p in frozen) > _FROZEN_VALUES_TO_SHARE
        model = copied(model, frozen if large else ())
        for part in model.modules():
            if isinstance(part, _BatchNorm) and part.track_running_stats:
                part.register_forward_pre_hook(_stand_still_for_one_value)
                part.register_forward_hook(_go_on)
        return model

    def generators(self, examples: Rows) -> list[Any]:
        return generators_in(examples)

    def together(
        self, sites: Mapping[str, Rows], settings: Rounds, strategy: Strategy, device: torch.device
    ) -> Transport | None:
        plain = self._takes_plain_steps(settings, strategy) and not self.collate
        if not (plain and self.criterion.is_default and can_batch(self.template, sites.values())):
            return None
        return BatchedTransport(self.template, sites, self.batch_rows, settings, device)

    def quicken(self, model: nn.Module, settings: Rounds, strategy: Strategy) -> None:
        if self.quick and self._takes_plain_steps(settings, strategy):
            quicken(model, settings.lr)

    def _takes_plain_steps(self, settings: Rounds, strategy: Strategy) -> bool:
        own_parts = self.make_adversary or self.make_optimizer or self.local_step
        return not (own_parts or settings.momentum or acts_at_sites(strategy))

    def optimizer(self, model: nn.Module, settings: Rounds) -> torch.optim.Optimizer:
        return make_optimizer(self.make_optimizer, model, settings.lr, settings.momentum)

    def adversary(self, model: nn.Module) -> Adversary | None:
        return self.make_adversary(model) if self.make_adversary else None

    def batch_rows(self, count: int, settings: Rounds, seed: int) -> Iterator[np.ndarray]:
        size = settings.batch_size
        batches = Batches(np.zeros(count), size, seed)
        stream, per_epoch = iter(batches), batches.per_epoch
        if self._normalises and count > size > 1 and count % size == 1:
            # One row has no spread to normalise by, so it joins the batch before it.
            stream, per_epoch = _without_lone_rows(stream, per_epoch), per_epoch - 1
        return islice(stream, settings.steps(per_epoch))

    def batches(self, model: Any, examples: Rows, settings: Rounds, seed: int) -> Iterator[Any]:
        device, chosen = (
            next(model.parameters()).device,
            self.batch_rows(len(examples), settings, seed),
        )
        return (examples.take(rows, device) for rows in chosen)

    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        loss = self.criterion(self.call(model, batch))
        require(
            isinstance(loss, Tensor) and loss.numel() == 1,
            "The loss must be a tensor with one value: the mean over the batch.",
        )
        return loss.reshape(()) if loss.ndim else loss


def _without_lone_rows(batches: Iterator[np.ndarray], per_epoch: int) -> Iterator[np.ndarray]:
    while True:
        yield from islice(batches, per_epoch - 2)
        yield np.concatenate(list(islice(batches, 2)))


def _stand_still_for_one_value(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    """A site with a single row trains on the running statistics, where torch would stop."""
    layer.paused = layer.training and inputs[0].numel() == inputs[0].shape[1]
    layer.training &= not layer.paused


def _go_on(layer: Any, *_: Any) -> None:
    layer.training |= layer.paused
