"""From a window's token states to its unit vector."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


def _weighted(states: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ states)[:, 0] / weights.sum(dim=1, keepdim=True).clamp(min=1e-9)


# By sentence-transformers' names, in the order in which it joins them. `kept` is 1 or 0 a token.
MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, kept: _weighted(states, kept * (kept.cumsum(1) == 1)),
    "max": lambda states, kept: (states + (kept[:, :, None] - 1) * 1e30).amax(dim=1),
    "mean": _weighted,
    "mean_sqrt_len_tokens": lambda states, kept: _weighted(states, kept) * kept.sum(1, True).sqrt(),
    "weightedmean": lambda states, kept: _weighted(states, kept * torch.ones_like(kept).cumsum(1)),
    "lasttoken": lambda states, kept: _weighted(
        states, kept * (kept.cumsum(1) == kept.sum(1, True))
    ),
}


def in_second_text(ids: Tensor, separator: int) -> Tensor:
    ends = (ids == separator).long()
    return ends.cumsum(dim=1) > ends


def span_tokens(ids: Tensor, kept: Tensor, separator: int) -> Tensor:
    """1 for the first text's tokens that the second has too; failing those, for the second's."""
    after = in_second_text(ids, separator).float()
    second = after * kept
    shared = ((ids[:, :, None] == ids[:, None]).float() * second[:, None]).amax(dim=2)
    shared = shared * kept * (1 - after) * (ids != separator).float()
    return shared + second * (1 - shared.amax(dim=1, keepdim=True))


class Dense(nn.Module):
    def __init__(self, linear: nn.Linear, activation: nn.Module) -> None:
        super().__init__()
        self.linear, self.activation = linear, activation

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class Pooling(nn.Module):
    def __init__(
        self,
        modes: Sequence[str] = ("mean",),
        layers: Sequence[nn.Module] = (),
        include_prompt: bool = True,
    ) -> None:
        super().__init__()
        self.modes, self.include_prompt = list(modes), include_prompt
        self.layers = nn.Sequential(*layers, Normalize())

    def width(self, hidden_size: int) -> int:
        widths = [layer.linear.out_features for layer in self.layers if isinstance(layer, Dense)]
        return widths[-1] if widths else hidden_size * len(self.modes)

    def forward(self, states: Tensor, kept: Tensor) -> Tensor:
        return self.layers(torch.cat([MODES[mode](states, kept) for mode in self.modes], dim=1))
