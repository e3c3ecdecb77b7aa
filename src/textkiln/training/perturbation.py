"""Add a learnable offset to what a model's embedding layer puts out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from textkiln.errors import InputError, require


def find_embeddings(model: nn.Module, module: nn.Module | None) -> list[nn.Module]:
    """The module to perturb, and other lookups of its table (an encoder's and a decoder's)."""
    if module is None:
        module = _input_embeddings(model)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"Found no embeddings in {type(model).__name__}. Give it a get_input_embeddings() "
            "method, or pass the layer itself: module=model.embedding."
        )
    require(
        any(part is module for part in model.modules()),
        "The module to perturb is not part of the model. Pass one of the model's own layers.",
    )
    if not isinstance(module, nn.Embedding):
        return [module]
    tables = (part for part in model.modules() if isinstance(part, nn.Embedding))
    return [table for table in tables if table.weight is module.weight]


def _input_embeddings(model: nn.Module) -> nn.Module | None:
    if callable(getter := getattr(model, "get_input_embeddings", None)):
        try:
            return getter()
        except NotImplementedError:
            return None
    # Wrappers such as DDP or a LightningModule hold the model that knows.
    found = {_input_embeddings(child) for child in model.children()} - {None}
    require(len(found) < 2, "The model has several embeddings. Pass the one to perturb: module=.")
    return found.pop() if found else None


@dataclass
class _Lookup:
    layer: nn.Module
    source: Tensor | None
    offset: Tensor

    def repeats(self, layer: nn.Module, source: Tensor | None) -> bool:
        if source is None or self.source is None:
            return False
        return layer is self.layer and torch.equal(source, self.source)


class Perturbation:
    """The offsets for one batch: one for each distinct lookup that its forward pass makes."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self._layers = layers
        self._calls: list[_Lookup] = []
        self._next_call: int | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        hooks = [layer.register_forward_hook(self._shift) for layer in self._layers]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        self._next_call = 0
        loss = compute_loss()
        self._next_call = None
        require(
            self._calls,
            "The loss was computed without calling the embedding layer. Run the model inside the "
            "function that you pass, on input_ids rather than on inputs_embeds made earlier.",
        )
        return loss

    @torch.no_grad()
    def ascend(self, step_size: float, radius: float) -> None:
        """Move each example along its own gradient, staying within `radius` of the start."""
        lookups = list({id(lookup): lookup for lookup in self._calls}.values())
        require(
            any(lookup.offset.grad is not None for lookup in lookups),
            "No gradient reached the embedding layer. Is its output detached or under no_grad?",
        )
        for lookup in lookups:
            offset, gradient = lookup.offset, lookup.offset.grad
            if gradient is None:
                continue
            if isinstance(lookup.layer, nn.Embedding) and lookup.source is not None:
                if lookup.layer.padding_idx is not None:
                    gradient[lookup.source == lookup.layer.padding_idx] = 0
            offset += step_size * unit_rows(gradient)
            rows = offset.view(len(offset), -1)
            rows *= (radius / rows.norm(dim=1, keepdim=True)).nan_to_num(1.0).clamp(max=1.0)
            offset.grad = None

    def _shift(self, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Tensor:
        require(isinstance(output, Tensor), "The module to perturb must return one tensor.")
        source = inputs[0].detach() if inputs and isinstance(inputs[0], Tensor) else None
        offset = self._lookup(layer, source, output).offset
        require(offset.shape == output.shape, "Every pass must compute the loss of the same batch.")
        return (output + offset).to(output.dtype)

    def _lookup(self, layer: nn.Module, source: Tensor | None, output: Tensor) -> _Lookup:
        if self._next_call is None:
            # Gradient checkpointing is replaying a call during the backward pass.
            return next((c for c in self._calls if c.repeats(layer, source)), self._calls[-1])
        if self._next_call == len(self._calls):
            known = next((c for c in self._calls if c.repeats(layer, source)), None)
            dtype = torch.promote_types(output.dtype, torch.float32)
            zeros = output.new_zeros(output.shape, dtype=dtype).requires_grad_()
            self._calls.append(known or _Lookup(layer, source, zeros))
        self._next_call += 1
        return self._calls[self._next_call - 1]


def unit_rows(gradient: Tensor) -> Tensor:
    """Scale each example to norm 1; a zero or non-finite one has no direction, and gives zeros."""
    rows = gradient.reshape(len(gradient), -1)
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    rows = rows / rows.abs().amax(dim=1, keepdim=True)
    rows = rows / rows.norm(dim=1, keepdim=True)
    return rows.nan_to_num(0.0).view(gradient.shape)
