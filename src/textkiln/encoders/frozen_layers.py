"""An encoder's lower layers, held still while the upper ones are fine-tuned.

What they make of a row never changes, so it is worked out once. Training and an adversary then
cost only the upper layers.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from textkiln.encoders.inference import Network
from textkiln.encoders.tokens import Window

# Architectures tested to be embeddings followed by a plain list of layers.
SPLITTABLE = {"bert", "camembert", "deberta-v2", "mpnet", "roberta", "xlm-roberta"}
KEPT_BYTES = 400_000_000


class FrozenLayers:
    def __init__(self, model: Any, depth: int, network: Network | None) -> None:
        """`network` is a quicker way to run the same model."""
        self._model, self._depth = model, depth
        self.network = network and replace(network, layers=network.layers[:depth])
        self._kept: dict[tuple[int, ...], Tensor] = {}
        for part in (model.embeddings, model.encoder.layer[:depth]):
            part.requires_grad_(False)

    def lower(self, inputs: dict[str, Tensor]) -> Tensor:
        mask = inputs.pop("attention_mask")
        states = self._model.embeddings(**inputs)
        return _through(self._model.encoder.layer[: self._depth], states, mask)

    def upper(self, states: Tensor, mask: Tensor) -> Tensor:
        return _through(self._model.encoder.layer[self._depth :], states, mask)

    def keep(self, windows: Sequence[Window], states: Sequence[Tensor]) -> None:
        self._kept.update(zip(map(tuple, windows), states, strict=True))

    def kept(self, window: Window) -> Tensor | None:
        return self._kept.get(tuple(window))

    @property
    def usual_norm(self) -> float:
        """Of a token's state, where the upper layers take over."""
        return torch.cat([states.norm(dim=1) for states in self._kept.values()]).mean().item()


def _through(layers: nn.ModuleList, states: Tensor, mask: Tensor) -> Tensor:
    for layer in layers:
        states = layer(states, mask)
    return states
