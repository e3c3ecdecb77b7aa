"""The tensors that travel: a model's trainable parameters and its buffers, each once."""

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.training.checkpoint import trainable

Weights = dict[str, np.ndarray]


def travelling(model: nn.Module) -> dict[str, Tensor]:
    stored = model.state_dict().keys()
    return {**trainable(model), **{n: b for n, b in model.named_buffers() if n in stored}}


def read_weights(tensors: dict[str, Tensor]) -> Weights:
    """Copies, so that further training cannot change them. Half precision travels as float32."""
    copies = {}
    for name, tensor in tensors.items():
        wide = tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
        copies[name] = wide.detach().to("cpu", copy=True).numpy()
    return copies


@torch.no_grad()
def write_weights(tensors: dict[str, Tensor], weights: Weights) -> None:
    """In place, which keeps tied weights tied."""
    for name, tensor in tensors.items():
        tensor.copy_(as_tensor(weights[name]))


def as_tensor(array: np.ndarray) -> Tensor:
    # Arrays from Ray's object store are read-only, which torch warns of.
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def size_in_bytes(weights: Weights | None) -> int:
    return sum(array.nbytes for array in weights.values()) if weights else 0


def fault(update: Weights, expected: Weights) -> str | None:
    """Say why an update cannot be used, if it cannot."""
    if update.keys() != expected.keys():
        return f"missing or extra tensors, such as {min(update.keys() ^ expected.keys())}"
    for name, array in update.items():
        wanted = expected[name]
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            return f"{name} is {array.dtype}{array.shape}, not {wanted.dtype}{wanted.shape}"
        if not np.isfinite(array).all():
            return f"{name} is not finite"
    return None
