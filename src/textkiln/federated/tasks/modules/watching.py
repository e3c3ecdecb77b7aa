"""See what a loss scores, wherever torch's losses for classes are called.

A model or a user's loss may pick, shift, flatten or mask the logits and targets first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Where each turns to "yes", if it is not of exclusive classes.
_BOUNDARIES: dict[Any, float | None] = {
    functional.cross_entropy: None,
    functional.nll_loss: None,
    functional.binary_cross_entropy: 0.5,
    functional.binary_cross_entropy_with_logits: 0.0,
}


@dataclass(frozen=True)
class Call:
    logits: Tensor
    targets: Tensor
    boundary: float | None
    options: dict[str, Any]
    value: Tensor

    def classes(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        """The right class and the likeliest, of each item that counts in the `loss`."""
        axis, soft = min(1, self.logits.ndim - 1), self.logits.shape == self.targets.shape
        wanted = self.targets.argmax(axis) if soft else self.targets
        kept = self.targets.sum(axis) > 0 if soft else wanted != self.options["ignore_index"]
        if (weight := self.options["weight"]) is not None:
            kept &= weight[wanted * kept] != 0
        kept &= self.counted(loss)
        return wanted[kept], self.logits.argmax(axis)[kept]

    def counted(self, loss: Tensor) -> Tensor:
        """Unless it was reduced at once, a mask may have left some items out."""
        if self.value.ndim and loss.requires_grad:
            [slope] = torch.autograd.grad(loss, self.value, retain_graph=True, allow_unused=True)
            if slope is not None:
                return slope != 0
        return torch.ones_like(self.value, dtype=torch.bool)


class Watch(TorchFunctionMode):
    """For use inside `torch.no_grad`, which puts the mode of gradients back."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        value = func(*args, **kwargs or {})
        if func in _BOUNDARIES:
            if value.ndim:
                torch.set_grad_enabled(True)
                value = value.detach().requires_grad_()
            self.calls.append(Call(args[0].detach(), args[1], _BOUNDARIES[func], kwargs, value))
        return value
