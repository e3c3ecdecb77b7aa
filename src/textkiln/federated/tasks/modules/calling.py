"""Run a user's model on a batch, and find the logits and any loss in what it returns."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from textkiln.errors import InputError, require

_TARGETS = ("labels", "label", "targets", "target", "y")


@dataclass(frozen=True)
class Result:
    outputs: Any  # as the model gave them
    targets: Any
    # Each of these has all that could be meant, by its place in the outputs.
    logits: dict[str, Tensor]
    losses: dict[str, Tensor]  # the model's own


class Caller:
    def __init__(self, model: nn.Module) -> None:
        inner: Any = getattr(model, "_orig_mod", model)  # under torch.compile
        inner = inner.get_base_model() if hasattr(inner, "get_base_model") else inner  # under peft
        try:
            given = list(inspect.signature(inner.forward).parameters.values())
        except ValueError:
            given = []
        named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self._required = sum(p.default is p.empty for p in named)
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in given)
        self._target = next((name for name in _TARGETS if name in self._names), None)

    def __call__(self, model: nn.Module, batch: Any) -> Result:
        if isinstance(batch, Mapping):
            outputs, targets, told = self._on_dict(model, batch)
        elif isinstance(batch, list | tuple) and len(batch) > 1:
            outputs, targets, told = self._on_tuple(model, batch)
        else:
            outputs, targets, told = (
                model(batch[0] if type(batch) in (list, tuple) else batch),
                None,
                True,
            )
        parts = _parts(outputs)
        # A model that never saw the targets can give only a part of the loss.
        losses = {place: own for place, own in parts.items() if told and not own.ndim}
        if losses or len(parts) > 1:
            parts = {place: own for place, own in parts.items() if own.ndim}
        fitting = {place: own for place, own in parts.items() if _could_score(own, targets)}
        logits = _named(outputs, "logits") or fitting or parts
        return Result(outputs, targets, logits, _named(outputs, "loss") or losses if told else {})

    def _on_tuple(self, model: nn.Module, batch: Any) -> tuple[Any, Any, bool]:
        *inputs, targets = batch
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and self._fits(inputs[0]):
            return model(**self._keywords(inputs[0])), targets, False
        if self._required > len(inputs):
            return model(*inputs, targets), targets, True
        return model(*inputs), targets, False

    def _on_dict(self, model: nn.Module, batch: Mapping[str, Any]) -> tuple[Any, Any, bool]:
        key = next((name for name in _TARGETS if name in batch), None)
        inputs = {name: value for name, value in batch.items() if name != key}
        targets = batch[key] if key else None
        told = {self._target: targets} if key and self._target else {}
        if self._fits(inputs):
            return model(**self._keywords(inputs), **told), targets, bool(told) or not key
        tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
        if len(tensors) == 1 and self._names[:1] not in (["batch"], ["data"], ["row"]):
            return model(tensors[0], **told), targets, bool(told) or not key
        if self._names[:1] in (["input"], ["x"]) or self._required != 1:
            raise InputError(
                f"The rows have {list(batch)}, and the model's forward() takes {self._names}. "
                "Name them alike, or pass a collate_fn that gives (inputs, targets)."
            )
        return model(batch), targets, True

    def _fits(self, inputs: Mapping[str, Any]) -> bool:
        return any(name in inputs for name in self._names) or (self._takes_any and not self._names)

    def _keywords(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Without such columns as the text itself, which data sets often keep."""
        passed = {
            n: v
            for n, v in inputs.items()
            if n in self._names or (self._takes_any and isinstance(v, Tensor))
        }
        lacking = [
            n for n in self._names[: self._required] if n not in passed and n != self._target
        ]
        require(not lacking, f"The model needs {lacking}, and the rows have only {list(inputs)}.")
        return passed


def _parts(outputs: Any) -> dict[str, Tensor]:
    """Those that have no names."""
    if isinstance(outputs, Tensor):
        return {"outputs": outputs}
    parts = enumerate(outputs) if isinstance(outputs, list | tuple) else ()
    return {f"outputs[{place}]": own for place, own in parts if isinstance(own, Tensor)}


def _named(outputs: Any, name: str) -> dict[str, Tensor]:
    part = outputs.get(name) if isinstance(outputs, Mapping) else getattr(outputs, name, None)
    return {name: part} if isinstance(part, Tensor) else {}


def _could_score(outputs: Tensor, targets: Any) -> bool:
    """With a value for each target, or one for each class of each."""
    if not isinstance(targets, Tensor) or outputs.numel() == targets.numel():
        return True
    shape = outputs.shape
    without_classes = (shape[:-1], shape[:1] + shape[2:], (*shape[:-1], 1))
    return bool(shape) and targets.shape in without_classes
