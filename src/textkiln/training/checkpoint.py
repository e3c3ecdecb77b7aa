"""A training run's place, weights and optimiser state in one file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import nn

from textkiln.errors import require
from textkiln.progress import log
from textkiln.storage import Format

FORMAT = Format("textkiln training checkpoint", 1)


@dataclass(frozen=True)
class Checkpoint:
    """Where and how often to save. `fingerprint` stands for the run's data and settings."""

    path: Path
    resume: bool = False
    seconds: float = 30.0
    fingerprint: str = ""

    @classmethod
    def beside(cls, output: Path, resume: bool, seconds: float) -> Self:
        return cls(Path(f"{output.resolve()}.textkiln-checkpoint"), resume, seconds)

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"model/{name}": p.detach() for name, p in _trainable(model).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        FORMAT.save_tensors(self.path, tensors, {"step": step, "fingerprint": self.fingerprint})

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state if resuming, and return the number of steps already done."""
        if not self.resume:
            return 0
        if not self.path.exists():
            log.warning("There is no checkpoint at %s; training from the start.", self.path)
            return 0
        tensors, header = FORMAT.load_tensors(self.path)
        require(
            header["fingerprint"] == self.fingerprint,
            f"{self.path} is from a run with other data or settings. "
            "Repeat that run's command, or leave out --resume to start again.",
        )
        for name, parameter in _trainable(model).items():
            parameter.detach().copy_(tensors.pop(f"model/{name}"))
        saved = optimizer.state_dict()
        for key, value in tensors.items():
            _, index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = value.clone()
        optimizer.load_state_dict(saved)
        log.info("Resuming after step %d.", header["step"])
        return header["step"]


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad}
