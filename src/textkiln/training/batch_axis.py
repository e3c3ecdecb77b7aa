"""Find the axis of an embedding's output that runs over the examples.

XLNet, and models with torch's default RNN and attention layers, put the sequence first.
"""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from textkiln._support.progress import log

_KNOWN: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


class BatchAxis:
    """Watches one forward pass for a later tensor whose layout is known, and compares with that."""

    def __init__(self, model: nn.Module, layers: list[nn.Module], given: int | None) -> None:
        self._model, self._layers = model, layers
        self.axis = _KNOWN.get(layers[0]) if given is None else given
        self.offset: Tensor | None = None  # of the first lookup
        self._around: set[nn.Module] = set()
        self._anchor: Tensor | None = None  # with the examples first

    def watching(self) -> ExitStack:
        """While the axis is unknown the pass must run uncompiled, or it would miss the hooks."""
        stack = ExitStack()
        if self.axis is None:
            parts = dict(self._model.named_modules(remove_duplicate=False))
            paths = [f".{name}" for name, part in parts.items() if part in self._layers]
            for name, part in parts.items():
                if isinstance(getattr(part, "batch_first", None), bool):
                    stack.enter_context(part.register_forward_pre_hook(self._sequence_layer))
                elif any(path.startswith(f".{name}." if name else ".") for path in paths):
                    stack.enter_context(part.register_forward_pre_hook(self._enter))
                    stack.enter_context(part.register_forward_hook(self._leave))
        return stack

    def settle(self) -> None:
        """Call after the forward pass. A batch that cannot tell leaves it open for the next."""
        if self.axis is None and self.offset is not None:
            anchor, self._anchor = self._anchor, None
            self.axis = 0 if anchor is None else _compare(self.offset, anchor)
            if self.axis is not None:
                _KNOWN[self._layers[0]] = self.axis
            self.axis = self.axis or 0

    def _sequence_layer(self, layer: Any, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim == 3:
            self._found(inputs[0] if layer.batch_first else inputs[0].transpose(0, 1))

    def _enter(self, part: nn.Module, _: Any) -> None:
        if self.offset is None:
            self._around.add(part)

    def _leave(self, part: nn.Module, _: Any, output: Any) -> None:
        if part in self._around and part not in self._layers:
            values = list(output.values()) if isinstance(output, Mapping) else output
            values = values if isinstance(values, list | tuple) else [values]
            tensor = next((v for v in values if isinstance(v, Tensor) and v.ndim), None)
            # Logits have a row for each example, as has whatever a transformers model returns.
            if tensor is not None and (tensor.ndim < 3 or hasattr(part, "config")):
                self._found(tensor)
        self._around.discard(part)

    def _found(self, tensor: Tensor) -> None:
        if self.offset is not None and self._anchor is None:
            self._anchor = tensor


def _compare(offset: Tensor, anchor: Tensor) -> int | None:
    if offset.ndim < 3:
        if len(offset) != len(anchor):
            log.warning(
                "The perturbed layer gives %d rows for %d examples, and each row gets the whole "
                "perturbation. Pass module= a layer with an axis for the examples.",
                *(len(offset), len(anchor)),
            )
        return 0
    if offset.shape[1] != len(anchor):
        return 0
    # Sizes can agree by chance, so see what the first example depends on. Reentrant
    # checkpointing does not allow that.
    with suppress(RuntimeError):
        value = torch.atleast_1d(anchor[0])[..., 0].sum()
        [gradient] = torch.autograd.grad(value, offset, retain_graph=True)
        used = gradient.flatten(2).ne(0).any(dim=2)
        down, across = bool(used[1:].any()), bool(used[:, 1:].any())
        if down != across:
            return int(down)
    return None if len(offset) == len(anchor) else 1
