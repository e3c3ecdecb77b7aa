"""Add a learnable offset to what a model's embedding layer puts out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from textkiln.errors import InputError, require
from textkiln.training.batch_axis import BatchAxis
from textkiln.training.interception import intercepting, reaches

# The default radius, as a share of an embedding vector's norm. See docs/benchmarks/loops.md.
DEFAULT_SHARE = 0.05


def find_embeddings(model: nn.Module, module: nn.Module | None) -> list[nn.Module]:
    """The module to perturb, and other lookups of its table (an encoder's and a decoder's)."""
    if module is None:
        module = _input_embeddings(model)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"Found no embeddings in {type(model).__name__}. Give it a get_input_embeddings() "
            "method, or pass the layer itself: module=model.embedding. attack() also takes a "
            "part of its name as emb_name=."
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
    clean: Tensor
    radii: Tensor | None = None  # each example's default radius

    def repeats(self, layer: nn.Module, source: Tensor | None) -> bool:
        if source is None or self.source is None:
            return False
        return layer is self.layer and torch.equal(source, self.source)


class Perturbation:
    """The offsets for one batch: one for each distinct lookup that its forward pass makes."""

    def __init__(self, model: nn.Module, layers: list[nn.Module], batch_dim: int | None) -> None:
        self._layer, self._batch = layers[0], BatchAxis(model, layers, batch_dim)
        self._calls: list[_Lookup] = []
        self._next_call: int | None = None
        self.attached = intercepting(layers, self._shift)

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        losses: list[Tensor] = []

        def reaches_the_layer() -> bool:
            self._next_call = 0
            with self._batch.watching():
                losses[:] = [compute_loss()]
            calls, self._next_call = self._next_call, None
            return calls > 0

        require(
            reaches(self._layer, reaches_the_layer, eager=self._batch.axis is None),
            "The loss was computed without calling the embedding layer. Run the model inside the "
            "function that you pass, on input_ids rather than on inputs_embeds made earlier.",
        )
        self._batch.settle()
        return losses[0]

    @torch.no_grad()
    def ascend(self, radius: float | None, step: float | None, share: float) -> None:
        """Move each example along its own gradient, staying within `radius` of the start.

        With no `radius`, each example has its default one. With no `step`, it moves by that
        `share` of its radius.
        """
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
            axis = self._batch.axis or 0
            examples = offset.movedim(axis, 0)
            direction = unit_rows(gradient.movedim(axis, 0))
            if radius is None and lookup.radii is None:
                lookup.radii = default_radii(lookup.clean.movedim(axis, 0), direction)
            limit: Any = lookup.radii if radius is None else radius
            length = share * limit if step is None else step
            examples += (direction.movedim(0, -1) * length).movedim(-1, 0)
            norms = examples.reshape(len(examples), -1).norm(dim=1)
            factors = (limit / norms).nan_to_num(1.0).clamp(max=1.0)
            examples *= factors.view(-1, *[1] * (examples.ndim - 1))
            offset.grad = None

    def _shift(self, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        if type(output) is tuple and output:  # as with a scale, or a grid's size, beside it
            return self._shift(layer, inputs, output[0]), *output[1:]
        require(isinstance(output, Tensor), "The module to perturb must return a tensor.")
        source = inputs[0].detach() if inputs and isinstance(inputs[0], Tensor) else None
        offset = self._lookup(layer, source, output).offset
        require(offset.shape == output.shape, "Every pass must compute the loss of the same batch.")
        self._batch.offset = self._calls[0].offset
        return (output + offset).to(output.dtype)

    def _lookup(self, layer: nn.Module, source: Tensor | None, output: Tensor) -> _Lookup:
        if self._next_call is None:
            # Gradient checkpointing is replaying a call during the backward pass.
            return next((c for c in self._calls if c.repeats(layer, source)), self._calls[-1])
        if self._next_call == len(self._calls):
            known = next((c for c in self._calls if c.repeats(layer, source)), None)
            dtype = torch.promote_types(output.dtype, torch.float32)
            zeros = output.new_zeros(output.shape, dtype=dtype).requires_grad_()
            self._calls.append(known or _Lookup(layer, source, zeros, output.detach()))
        self._next_call += 1
        return self._calls[self._next_call - 1]


def default_radii(vectors: Tensor, gradient: Tensor) -> Tensor:
    """For each example, a share of the mean norm of the vectors that its loss depends on.

    That leaves out padding, and so the radius does not depend on the rest of the batch.
    """
    shape = len(vectors), -1, vectors.shape[-1] if vectors.ndim > 1 else 1
    used = gradient.reshape(shape).ne(0).any(dim=2)
    norms = vectors.reshape(shape).norm(dim=2, dtype=gradient.dtype).where(used, 0)
    return DEFAULT_SHARE * norms.sum(dim=1) / used.sum(dim=1).clamp(min=1)


def unit_rows(gradient: Tensor) -> Tensor:
    """Scale each example to norm 1; a zero or non-finite one has no direction, and gives zeros."""
    rows = gradient.reshape(len(gradient), -1)
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    rows = rows / rows.abs().amax(dim=1, keepdim=True)
    rows = rows / rows.norm(dim=1, keepdim=True)
    return rows.nan_to_num(0.0).reshape(gradient.shape)
