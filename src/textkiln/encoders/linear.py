"""Linear layers that predict through oneDNN, which has AVX-512 on processors where MKL does not."""

import platform

import torch
from torch import Tensor, nn


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = (
            input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if plain and torch.is_inference_mode_enabled():
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)


def use_onednn(model: nn.Module) -> None:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if (
        x86
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    ):
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = _Linear
