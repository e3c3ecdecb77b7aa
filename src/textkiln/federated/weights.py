"""The tensors that travel: a model's trainable parameters and its buffers, each once."""

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.training.checkpoint import trainable

Weights = dict[str, np.ndarray]


def travelling(model: nn.Module) -> dict[str, Tensor]:
    stored = model.state_dict().keys()
    tensors = {**trainable(model), **{n: b for n, b in model.named_buffers() if n in stored}}
    return {n: torch.view_as_real(t) if t.is_complex() else t for n, t in tensors.items()}


def read_weights(tensors: dict[str, Tensor]) -> Weights:
    """Copies, so that further training cannot change them. Half precision travels as float32."""
    copies = {}
    for name, tensor in tensors.items():
        wide = tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
        copies[name] = wide.detach().to("cpu", copy=True).contiguous().numpy()
    return copies


@torch.no_grad()
def write_weights(tensors: dict[str, Tensor], weights: Weights) -> None:
    """In place, which keeps tied weights tied."""
    for name, array in weights.items():
        tensors[name].copy_(as_tensor(array))


def as_tensor(array: np.ndarray) -> Tensor:
    # Arrays from Ray's object store are read-only, which torch warns of.
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def beside_parameters(model: nn.Module, weights: Weights) -> list[tuple[nn.Parameter, Tensor]]:
    """Each trained parameter that has an array, with that array in its own type and place."""
    pairs = ((p, as_tensor(weights[n])) for n, p in trainable(model).items() if n in weights)
    return [(p, (torch.view_as_complex(t) if p.is_complex() else t).to(p)) for p, t in pairs]


def add_to_gradient(parameter: nn.Parameter, term: Tensor) -> None:
    parameter.grad = term + (0 if parameter.grad is None else parameter.grad)


def difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """In float64. An infinity that stays has not changed."""
    return np.subtract(new, old, out=np.zeros(old.shape), where=np.isfinite(old), dtype=np.float64)


def in_type_of(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.asarray(new if old.dtype.kind == "f" else np.rint(new), old.dtype)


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
        # A buffer such as an attention mask may hold infinities from the start.
        if not np.isfinite(array).all() and not np.array_equal(array, wanted, equal_nan=True):
            return f"{name} is not finite"
    return None
