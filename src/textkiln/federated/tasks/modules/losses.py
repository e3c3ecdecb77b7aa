"""A batch's loss. For torch's own losses the targets are first put in the form that they need."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textkiln.errors import InputError, require
from textkiln.federated.tasks.modules.calling import Result

Loss = Callable[[Any, Tensor], Tensor]

_OF_CLASSES = (functional.cross_entropy, functional.nll_loss, nn.CrossEntropyLoss, nn.NLLLoss)
_OF_CHANCES = (
    *(functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits),
    *(nn.BCELoss, nn.BCEWithLogitsLoss),
)
_OF_AMOUNTS = (
    *(functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss),
    *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
)
_REGRESSION = "For a regression, pass loss=torch.nn.functional.mse_loss."


class Criterion:
    def __init__(self, loss: Loss, model: nn.Module) -> None:
        """The default, cross-entropy, gives way to a loss that the model returns."""
        require(
            not isinstance(loss, type), "Give loss= an instance, as in nn.MSELoss(), or a function."
        )
        self.function, self.is_default = loss, loss is functional.cross_entropy
        kind = type(loss) if isinstance(loss, nn.Module) else getattr(loss, "func", loss)
        self._of_classes, self.of_amounts = kind in _OF_CLASSES, kind in _OF_AMOUNTS
        self.of_chances, self._takes_soft = kind in _OF_CHANCES, kind in _OF_CLASSES[::2]
        self._name, self._axis = getattr(loss, "__name__", "criterion"), 0
        last = model
        while isinstance(last, nn.Sequential) and len(last):
            last = last[-1]
        self._ends_in_sigmoid = isinstance(last, nn.Sigmoid)

    def __call__(self, result: Result) -> Tensor:
        if self.is_default and result.losses:
            return _only(result.losses, "its loss", "{}")
        targets = result.targets
        require(
            targets is not None or result.losses,
            "The rows have no targets, and the model returns no loss. Make each row a pair, or "
            "a dict with the key 'labels'.",
        )
        if not (self._of_classes or self.of_chances or self.of_amounts):
            return self.function(result.outputs, targets)
        require(
            result.logits and isinstance(targets, Tensor),
            "The model must return logits, and the targets must be numbers. For anything else, "
            "pass a loss= that takes the model's outputs and the targets.",
        )
        logits = _only(result.logits, "the one to score", self._name + "({}, targets)")
        if isinstance(self.function, nn.Module):
            self.function.to(logits.device)
        if self._of_classes:
            return self._for_classes(logits, targets)
        if logits.shape != targets.shape:
            # Broadcasting would compare each row with every other, and say little.
            require(
                logits.numel() == targets.numel(),
                f"The model gives shape {tuple(logits.shape)} for targets of shape "
                f"{tuple(targets.shape)}, and this loss needs them alike.",
            )
            targets = targets.reshape(logits.shape)
        return self.function(logits, targets.to(logits.dtype))

    def _for_classes(self, logits: Tensor, targets: Tensor) -> Tensor:
        if logits.ndim < 2:  # squeezed by the model
            logits = logits.reshape(len(targets), -1)
        if logits.ndim > 2:
            soft, axis = logits.shape == targets.shape, self._class_axis(logits, targets)
            logits, targets = logits.movedim(axis, 1), targets.movedim(axis, 1) if soft else targets
        if logits.shape[1] == 1:
            return self._for_one_logit(logits.reshape(-1), targets.reshape(-1).to(logits.dtype))
        if logits.shape == targets.shape:  # one-hot, or soft
            require(targets.min() >= 0, f"The targets are no classes. {_REGRESSION}")
            return self.function(
                logits, targets.to(logits.dtype) if self._takes_soft else targets.argmax(1)
            )
        if logits.ndim == 2 and targets.ndim == 2 and targets.shape[1] == 1:
            targets = targets[:, 0]
        if targets.dtype != torch.long:
            require(
                torch.equal(targets.long().to(targets.dtype), targets),
                f"The targets are no classes. {_REGRESSION}",
            )
            targets = targets.long()
        try:
            return self.function(logits, targets)
        except IndexError as error:
            raise InputError(
                f"The model has {logits.shape[1]} outputs, and the targets go from {targets.min()} "
                f"to {targets.max()}. Number the classes from 0."
            ) from error

    def _class_axis(self, logits: Tensor, targets: Tensor) -> int:
        """Of a sequence's or an image's logits. A batch that cannot tell goes by an earlier one."""
        if logits.shape == targets.shape:
            axes = [
                axis
                for axis in (1, -1)
                if logits.shape[axis] == 1 or (targets.sum(axis) - 1).abs().max() < 1e-3
            ]
        else:
            shapes = {1: logits.shape[:1] + logits.shape[2:], -1: logits.shape[:-1]}
            axes = [axis for axis, shape in shapes.items() if shape == targets.shape]
        if len(axes) == 1:
            self._axis = axes[0]
        require(
            self._axis and (axes or logits.shape == targets.shape),
            f"The logits have shape {tuple(logits.shape)} and the targets {tuple(targets.shape)}, "
            "which does not show where the classes lie. If they are on the last axis, pass "
            f"loss=lambda outputs, targets: {self._name}(outputs.movedim(-1, 1), targets). "
            "If they are on the second, pass the same without movedim.",
        )
        return self._axis

    def _for_one_logit(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy over a single class is always 0, and nothing would be learnt."""
        require(
            self.is_default and ((targets == 0) | (targets == 1)).all(),
            f"The model has one output. For targets of 0 and 1, leave out loss=. {_REGRESSION}",
        )
        if self._ends_in_sigmoid:
            return functional.binary_cross_entropy(logits, targets)
        return functional.binary_cross_entropy_with_logits(logits, targets)

    def boundary(self, result: Result) -> float | None:
        """Where an output turns to "yes": 0 for a logit, and a half for a probability."""
        [logits], targets = result.logits.values(), result.targets
        if self.of_amounts:
            return 0.5
        if (self.is_default and result.losses) or not isinstance(result.outputs, Tensor):
            return None
        # Only a loss on logits rewards an output below 0 for a target of "no".
        no = torch.full_like(targets, min(targets.min().item(), 0))
        with suppress(RuntimeError, ValueError):
            outputs = [torch.full_like(logits, value) for value in (-1, 0)]
            if logits.is_cpu or logits.min() < 0 or logits.max() > 1:  # A GPU would abort on it.
                below, at = (self(Result(own, no, {"": own}, {})) for own in outputs)
                return 0.0 if below < at else 0.5
        return 0.5


def _only(found: dict[str, Tensor], meant: str, use: str) -> Tensor:
    if len(found) > 1:
        shapes = ", ".join(f"{place} of shape {tuple(own.shape)}" for place, own in found.items())
        raise InputError(
            f"The model returns {shapes}, and any of these could be {meant}. Say which, as in "
            f"loss=lambda outputs, targets: {use.format([*found][-1])}."
        )
    return next(iter(found.values()))
