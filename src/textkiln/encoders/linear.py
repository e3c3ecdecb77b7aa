"""Linear layers that predict through oneDNN, which has AVX-512 on processors where MKL does not."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# With AVX2 alone MKL is the faster, and oneDNN's fused GELU slows its products by a third.
_ONEDNN = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def linear(vectors: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """On a CPU, and with no gradient."""
    if _ONEDNN:
        after, approximation = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(vectors, weight, bias, after, [], approximation)
    found = functional.linear(vectors, weight, bias)
    return functional.gelu(found) if gelu else found


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = (
            input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if plain and torch.is_inference_mode_enabled():
            return linear(input, self.weight, self.bias)
        return super().forward(input)


def use_onednn(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _Linear
