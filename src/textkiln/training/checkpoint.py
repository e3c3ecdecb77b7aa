"""A training run's place, weights and optimiser state in one file.

They give away rows: a class with one row has that row's embedding as its vector. So they are
encrypted, with a key that follows from the run's data, which whoever resumes it has anyway.
"""

import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from safetensors.numpy import load, save
from torch import nn

from textkiln._support.atomic import beside
from textkiln._support.progress import log
from textkiln._support.storage import Format, require_same_run

FORMAT = Format("textkiln training checkpoint", 3)
_MOST_STAGES = 6
_NONCE_BYTES = 12

_Saved = tuple[dict[str, np.ndarray], dict[str, Any]]


@dataclass(frozen=True)
class Checkpoint:
    """Where and how often to save. `fingerprint` stands for the run's data and settings."""

    path: Path
    resume: bool = False
    seconds: float = 30.0
    fingerprint: str = ""
    key: bytes = field(default=b"", repr=False)
    earlier: str = ""  # the same run's fingerprint in a file of version 1 or 2
    # Those versions had other stages, so any of today's may be one's run, or overwrite its file.
    old: tuple[_Saved, ...] = field(default=(), repr=False)

    @classmethod
    def beside(cls, output: Path, resume: bool, seconds: float) -> Self:
        path = beside(output, "textkiln-checkpoint")
        if resume and not path.exists():
            log.warning("There is no checkpoint at %s; training from the start.", path)
        if not (resume and path.exists()):
            return cls(path, False, seconds)
        paths = filter(Path.exists, (cls(path).stage(n).path for n in range(_MOST_STAGES)))
        old = [p for p in paths if FORMAT.load_header(p)["format_version"] < FORMAT.version]
        if old:
            log.warning(
                "The checkpoint is from an earlier release. The run goes on under today's rules, "
                "and repeats any fine-tuning for which they choose other rows or another encoder."
            )
        return cls(path, True, seconds, old=tuple(map(FORMAT.load_arrays, old)))

    def of_run(self, run: str, earlier: str) -> Self:
        """`run` spells out the data and settings, and `earlier` as versions 1 and 2 did."""
        own, key, old = (hashlib.sha256(x.encode()) for x in (run, f"key of {run}", earlier))
        return replace(self, fingerprint=own.hexdigest(), key=key.digest(), earlier=old.hexdigest())

    def stage(self, number: int) -> Self:
        """Each of a run's stages has a file of its own."""
        path = Path(f"{self.path}-{number + 1}") if number else self.path
        return replace(self, path=path)

    def remove(self) -> None:
        for number in range(_MOST_STAGES):
            self.stage(number).path.unlink(missing_ok=True)

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"model/{name}": p.detach() for name, p in trainable(model).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        arrays = {name: self._sealed(tensor.cpu().numpy()) for name, tensor in tensors.items()}
        header = {"step": step, "fingerprint": self.fingerprint}
        FORMAT.save_arrays(self.path, arrays, header)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state if resuming, and return the number of steps already done."""
        if not (found := self._saved()):
            return 0
        (arrays, header), parameters = found, trainable(model)
        weights = {key[6:]: arrays.pop(key) for key in list(arrays) if key.startswith("model/")}
        for name in parameters.keys() & weights:
            parameters[name].detach().copy_(torch.from_numpy(weights[name]))
        # An earlier release may have trained other layers, and the optimiser goes by their order.
        if weights.keys() == parameters.keys():
            saved = optimizer.state_dict()
            for key, value in arrays.items():
                _, index, name = key.split("/")
                saved["state"].setdefault(int(index), {})[name] = torch.tensor(value)
            optimizer.load_state_dict(saved)
        log.info("Resuming after step %d.", header["step"])
        return header["step"]

    def _saved(self) -> _Saved | None:
        own = FORMAT.load_arrays(self.path) if self.resume and self.path.exists() else None
        if own and own[1]["format_version"] == FORMAT.version:
            require_same_run(own[1]["fingerprint"], self.fingerprint, self.path)
            return {name: self._opened(sealed) for name, sealed in own[0].items()}, own[1]
        return next((saved for saved in self.old if saved[1]["fingerprint"] == self.earlier), None)

    def _sealed(self, array: np.ndarray) -> np.ndarray:
        nonce, plain = os.urandom(_NONCE_BYTES), save({"": np.asarray(array, order="C")})
        return np.frombuffer(nonce + AESGCM(self.key).encrypt(nonce, plain, None), np.uint8)

    def _opened(self, sealed: np.ndarray) -> np.ndarray:
        nonce, content = map(bytes, np.split(sealed, [_NONCE_BYTES]))
        return load(AESGCM(self.key).decrypt(nonce, content, None))[""]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """A tied parameter appears under its first name only."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}
