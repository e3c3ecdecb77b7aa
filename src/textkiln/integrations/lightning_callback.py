"""Adversarial training for a LightningModule as it is, under automatic optimisation."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import Tensor
from torchmetrics import Metric

from textkiln.errors import require
from textkiln.integrations.makers import Maker, as_maker, for_step
from textkiln.training.adversaries import FGM, Run
from textkiln.training.interception import replacing


class _Skipped(Exception):
    """The training step returned None."""


class AdversarialCallback(Callback):
    """Adds an adversary's passes to each batch of any LightningModule.

    ``training_step`` is called again for each further pass. Only its first, clean call counts for
    what it logs, for its metrics and for lists that it appends to on the module.

    Args:
        adversary: Makes the adversary from the model, such as ``partial(PGD, steps=3)``.

    Examples:
        >>> trainer = lightning.Trainer(callbacks=[AdversarialCallback()])  # doctest: +SKIP
    """

    def __init__(self, adversary: Maker | str = FGM) -> None:
        self._make = as_maker(adversary)
        self._replaced = ExitStack()
        self._run: Run | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        strategy, precision = trainer.strategy, trainer.precision_plugin
        require(
            pl_module.automatic_optimization,
            "AdversarialCallback needs automatic optimisation. In a manual step, call "
            "FGM(self.trainer.model).backward(compute_loss, backward=self.manual_backward).",
        )
        require(
            isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
            and not isinstance(strategy, DeepSpeedStrategy),
            f"The adversary runs on one device or under DDP, not {type(strategy).__name__}.",
        )
        # Lightning clears the gradients between these two calls, so the passes span both.
        step = partial(self._step, trainer, strategy.training_step, precision.backward)
        self._replaced.enter_context(replacing(strategy, "training_step", step))
        self._replaced.enter_context(replacing(precision, "backward", self._backward))

    def on_train_end(self, *_: Any) -> None:
        if self._run:
            self._run.close()
        self._run = None
        self._replaced.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _step(self, trainer: Trainer, step: Any, backward: Any, *arguments: Any) -> Any:
        require(
            not isinstance(arguments[0], Iterator),
            "AdversarialCallback runs a batch several times, which dataloader_iter does not allow. "
            "Take the batch in training_step.",
        )
        module, outputs = trainer.lightning_module, list[Any]()
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        untouched = _repacked(arguments)

        def compute_loss() -> Any:
            if outputs:
                with _unrecorded(module):
                    output = step(*_repacked(untouched))
            else:
                outputs.append(output := step(*arguments))
                if output is None:
                    raise _Skipped
            return output.get("loss") if isinstance(output, Mapping) else output

        def scaled_backward(loss: Tensor) -> None:
            loss = loss / trainer.accumulate_grad_batches
            backward(scaler.scale(loss) if scaler else loss, module, trainer.optimizers[0])

        assert trainer.model is not None
        adversary = for_step(self._make, trainer.model, trainer.global_step)
        self._run = adversary._run(compute_loss, scaled_backward)
        try:
            next(self._run)
        except _Skipped:
            self._run = None
        return outputs[0]

    def _backward(self, *_: Any) -> None:
        deque(self._run or (), maxlen=0)


def _unrecorded(module: LightningModule) -> ExitStack:
    stack = ExitStack()
    for name in ("log", "log_dict"):
        stack.enter_context(replacing(module, name, lambda *_, **__: None))
    for value in vars(module).values():
        if type(value) is list:
            stack.callback(value.__delitem__, slice(len(value), None))
    for metric in module.modules():
        if isinstance(metric, Metric):
            stack.callback(vars(metric).update, dict(vars(metric)))
            for name, state in metric.metric_state.items():
                setattr(metric, name, state.clone() if isinstance(state, Tensor) else list(state))
    return stack


def _repacked(batch: Any) -> Any:
    """The same tensors in new containers, since a step may take the labels out of its batch."""
    if isinstance(batch, MutableMapping):
        (own := copy.copy(batch)).update({key: _repacked(value) for key, value in batch.items()})
        return own
    return type(batch)(map(_repacked, batch)) if type(batch) in (list, tuple) else batch
