"""A training run's place, weights and optimiser state in one file.

They give away rows: a class with one row has that row's embedding as its vector. So they are
encrypted, with a key that follows from the run's data, which whoever resumes it has anyway.
"""

import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from safetensors.numpy import load, save
from torch import nn

from textkiln._support.atomic import beside
from textkiln._support.progress import log
from textkiln._support.storage import Format, require_same_run

FORMAT = Format("textkiln training checkpoint", 3)
RULES = 3  # How a run trains. Up to version 2, a file's version says it.
_MOST_STAGES = 6
_NONCE_BYTES = 12


@dataclass(frozen=True)
class Checkpoint:
    """Where and how often to save. `fingerprint` stands for the run's data and settings."""

    path: Path
    resume: bool = False
    seconds: float = 30.0
    fingerprint: str = ""
    rules: int = RULES  # A resumed run keeps its own.
    key: bytes = field(default=b"", repr=False)

    @classmethod
    def beside(cls, output: Path, resume: bool, seconds: float) -> Self:
        path = beside(output, "textkiln-checkpoint")
        if not (resume and path.exists()):
            return cls(path, resume, seconds)
        header = FORMAT.load_header(path)
        return cls(path, resume, seconds, rules=header.get("rules", header["format_version"]))

    def of_run(self, run: str) -> Self:
        """`run` spells out the data and settings."""
        fingerprint, key = (hashlib.sha256(text.encode()) for text in (run, f"key of {run}"))
        return replace(self, fingerprint=fingerprint.hexdigest(), key=key.digest())

    def stage(self, number: int) -> Self:
        """Each of a run's stages has a file of its own."""
        path = Path(f"{self.path}-{number + 1}") if number else self.path
        return replace(self, path=path, resume=self.resume and (not number or path.exists()))

    def remove(self) -> None:
        for number in range(_MOST_STAGES):
            self.stage(number).path.unlink(missing_ok=True)

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"model/{name}": p.detach() for name, p in trainable(model).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        arrays = {name: self._sealed(tensor.cpu().numpy()) for name, tensor in tensors.items()}
        header = {"step": step, "fingerprint": self.fingerprint, "rules": self.rules}
        FORMAT.save_arrays(self.path, arrays, header)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state if resuming, and return the number of steps already done."""
        if not self.resume:
            return 0
        if not self.path.exists():
            log.warning("There is no checkpoint at %s; training from the start.", self.path)
            return 0
        arrays, header = FORMAT.load_arrays(self.path)
        require_same_run(header["fingerprint"], self.fingerprint, self.path)
        if header["format_version"] > 2:
            arrays = {name: self._opened(sealed) for name, sealed in arrays.items()}
        for name, parameter in trainable(model).items():
            parameter.detach().copy_(torch.from_numpy(arrays.pop(f"model/{name}")))
        saved = optimizer.state_dict()
        for key, value in arrays.items():
            _, index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = torch.tensor(value)
        optimizer.load_state_dict(saved)
        log.info("Resuming after step %d.", header["step"])
        return header["step"]

    def _sealed(self, array: np.ndarray) -> np.ndarray:
        nonce, plain = os.urandom(_NONCE_BYTES), save({"": np.asarray(array, order="C")})
        return np.frombuffer(nonce + AESGCM(self.key).encrypt(nonce, plain, None), np.uint8)

    def _opened(self, sealed: np.ndarray) -> np.ndarray:
        nonce, content = map(bytes, np.split(sealed, [_NONCE_BYTES]))
        return load(AESGCM(self.key).decrypt(nonce, content, None))[""]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """A tied parameter appears under its first name only."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}
