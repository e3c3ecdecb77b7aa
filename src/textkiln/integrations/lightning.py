"""Adversarial training and P x K batches in Lightning."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from textkiln._support.progress import log
from textkiln.errors import TrainingError, import_extra, require
from textkiln.integrations.makers import Maker, as_data, as_maker, for_step
from textkiln.integrations.pk_rows import PKRows
from textkiln.training.adversaries import FGM
from textkiln.training.sampler import PKSampler

import_extra("lightning", "lightning")
from lightning.pytorch import LightningModule  # noqa: E402

from textkiln.integrations.lightning_callback import AdversarialCallback  # noqa: E402

__all__ = ["AdversarialCallback", "AdversarialModule", "PKDataLoader"]

_USE_THE_CALLBACK = (
    "To keep your training_step, subclass LightningModule and give the Trainer "
    "callbacks=[AdversarialCallback()]. With AdversarialModule, define compute_loss(self, batch) "
    "in its place."
)


class AdversarialModule(LightningModule):
    """A LightningModule that defines `compute_loss` in place of ``training_step``.

    Several passes a batch need manual optimisation, under which Lightning does not accumulate,
    clip or step schedulers. This class does all three, for one optimiser.

    Args:
        adversary: Makes the adversary from the model, such as ``partial(PGD, steps=3)``.
        accumulate_grad_batches: Batches for each optimiser step.
        max_grad_norm: Clip the gradients to this norm.
        plateau_metric: The logged value that a ``ReduceLROnPlateau`` scheduler follows.

    Examples:
        >>> class Classifier(AdversarialModule):
        ...     def compute_loss(self, batch):
        ...         return self.model(**batch).loss
    """

    _stepped = False  # ever, by this class's training_step

    def __init__(
        self,
        adversary: Maker | str = FGM,
        accumulate_grad_batches: int = 1,
        max_grad_norm: float | None = None,
        plateau_metric: str = "val_loss",
    ) -> None:
        super().__init__()
        require(accumulate_grad_batches >= 1, "accumulate_grad_batches must be 1 or more.")
        self.automatic_optimization = False
        self._given_adversary, self._make_adversary = adversary, as_maker(adversary)
        self._accumulate = accumulate_grad_batches
        self._max_grad_norm = max_grad_norm
        self._plateau_metric = plateau_metric

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.training_step is not AdversarialModule.training_step:
            cls.training_step = _watched(cls.training_step)  # type: ignore[method-assign]
        if cls.on_train_epoch_end is not AdversarialModule.on_train_epoch_end:
            cls.on_train_epoch_end = _then_ours(cls.on_train_epoch_end)  # type: ignore[method-assign]

    def save_hyperparameters(self, *args: Any, frame: Any = None, **options: Any) -> None:
        """As Lightning's. The adversary is stored as plain data, which torch loads safely."""
        super().save_hyperparameters(*args, frame=frame or inspect.stack(0)[1].frame, **options)
        given = getattr(self, "_given_adversary", None)
        for name in [n for n, value in self.hparams.items() if value is given and callable(value)]:
            if plain := as_data(self._make_adversary):
                self.hparams[name] = plain
            else:
                log.warning(
                    "This adversary is no plain data, so its checkpoints load only with "
                    "weights_only=False. Call save_hyperparameters(ignore=%r) instead.",
                    name,
                )

    def compute_loss(self, batch: Any) -> Tensor:
        """Run the model and return the batch's mean loss. Called once for each pass."""
        raise NotImplementedError(f"There is no compute_loss. {_USE_THE_CALLBACK}")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        optimizer, self._stepped = self.optimizers(), True
        require(not isinstance(optimizer, list), "AdversarialModule takes one optimiser.")
        place = batch_idx % self._accumulate
        group = min(self._accumulate, self.trainer.num_training_batches - (batch_idx - place))
        steps = place + 1 == group or self.trainer.is_last_batch
        if place == 0:
            optimizer.zero_grad()
        model = self.trainer.model
        waits = isinstance(model, DistributedDataParallel) and not steps
        with model.no_sync() if waits else nullcontext():
            loss = for_step(self._make_adversary, model, self.global_step).backward(
                lambda: self.compute_loss(batch),
                backward=lambda loss: self.manual_backward(loss / group),
            )
        self.log("train_loss", loss, prog_bar=True, batch_size=1)
        if steps:
            with optimizer.optimizer.register_step_pre_hook(self._clip):
                optimizer.step()
            for plateau in (False, True):
                self._step_schedulers("step", batch_idx // self._accumulate, plateau)
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self._step_schedulers("epoch", self.current_epoch, plateau=False)
        return loss

    def on_train_epoch_end(self) -> None:
        """Steps plateau schedulers, which wait for validation. It also runs if overridden."""
        self._epoch_ended = True
        self._step_schedulers("epoch", self.current_epoch, plateau=True)

    def _clip(self, optimizer: Any, *_: Any) -> None:
        """Runs inside the optimiser's step, after mixed precision has unscaled the gradients."""
        if self._max_grad_norm is not None:
            # A fused optimiser unscales for itself, and is told the scale instead.
            scale = float(getattr(optimizer, "grad_scale", None) or 1)
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            torch.nn.utils.clip_grad_norm_(parameters, self._max_grad_norm * scale)

    def _step_schedulers(self, interval: str, number: int, plateau: bool) -> None:
        for config in self.trainer.lr_scheduler_configs:
            is_plateau = isinstance(config.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            if (config.interval, is_plateau) != (interval, plateau):
                continue
            if (number + 1) % config.frequency == 0:
                self.lr_scheduler_step(config.scheduler, self._followed() if plateau else None)

    def _followed(self) -> Tensor:
        logged = self.trainer.callback_metrics
        require(
            self._plateau_metric in logged,
            f"{self._plateau_metric!r} is not logged. Set plateau_metric to one of {list(logged)}.",
        )
        return logged[self._plateau_metric]


def _watched(training_step: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's own step may hide ours, and with it the adversary and the optimiser."""

    @wraps(training_step)
    def step(self: AdversarialModule, *args: Any, **options: Any) -> Any:
        output = training_step(self, *args, **options)
        if self._stepped or self._trainer is None or type(self).training_step is not step:
            return output
        loss = output.get("loss") if isinstance(output, Mapping) else output
        learnt = self.global_step or any(p.grad is not None for p in self.parameters())
        if self.automatic_optimization or (getattr(loss, "requires_grad", False) and not learnt):
            raise TrainingError(
                f"{type(self).__name__}'s training_step hides AdversarialModule's, which runs the "
                f"adversary and the optimiser. {_USE_THE_CALLBACK}"
            )
        return output

    return step


def _then_ours(on_train_epoch_end: Callable[..., None]) -> Callable[..., None]:
    """A subclass's own hook need not call ours, which steps the plateau schedulers."""

    @wraps(on_train_epoch_end)
    def hook(self: AdversarialModule) -> None:
        self._epoch_ended = False
        on_train_epoch_end(self)
        if not self._epoch_ended:
            AdversarialModule.on_train_epoch_end(self)

    return hook


class PKDataLoader(DataLoader):
    """A DataLoader over a `PKSampler` that Lightning can shuffle each epoch and resume mid-epoch.

    Args:
        dataset: The training rows.
        pk_sampler: Chooses the batches.
        **options: Keywords of torch's DataLoader, such as ``collate_fn``.

    Examples:
        >>> len(PKDataLoader(range(8), PKSampler([0, 1] * 4, batch_size=4, samples_per_class=2)))
        2
    """

    def __init__(self, dataset: Dataset, pk_sampler: PKSampler, **options: Any) -> None:
        rows = PKRows(pk_sampler)
        super().__init__(dataset, batch_size=pk_sampler.batch_size, sampler=rows, **options)
        self._pk = pk_sampler
        self._delivered = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Counted here, because workers draw from the sampler ahead of the training step.
        self._delivered = 0
        for batch in super().__iter__():
            self._delivered += 1
            yield batch

    def state_dict(self) -> dict[str, int]:
        return self._pk._state_after(self._delivered)

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._pk.load_state_dict(state)
