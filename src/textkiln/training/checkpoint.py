"""A training run's place, weights and optimiser state in one file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import nn

from textkiln.atomic import beside
from textkiln.progress import log
from textkiln.storage import Format, require_same_run

FORMAT = Format("textkiln training checkpoint", 2)
_MOST_STAGES = 6


@dataclass(frozen=True)
class Checkpoint:
    """Where and how often to save. `fingerprint` stands for the run's data and settings."""

    path: Path
    resume: bool = False
    seconds: float = 30.0
    fingerprint: str = ""
    version: int = FORMAT.version  # A resumed run keeps its own, which says how it trains.

    @classmethod
    def beside(cls, output: Path, resume: bool, seconds: float) -> Self:
        return cls(beside(output, "textkiln-checkpoint"), resume, seconds)

    def stage(self, number: int) -> Self:
        """Each of a run's stages has a file of its own."""
        path = Path(f"{self.path}-{number + 1}") if number else self.path
        return replace(self, path=path, resume=self.resume and (not number or path.exists()))

    def stored_version(self) -> int | None:
        """The format version of the file that will be resumed, if there is one."""
        resumed = self.resume and self.path.exists()
        return FORMAT.load_header(self.path)["format_version"] if resumed else None

    def remove(self) -> None:
        for number in range(_MOST_STAGES):
            self.stage(number).path.unlink(missing_ok=True)

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"model/{name}": p.detach() for name, p in trainable(model).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        kind = replace(FORMAT, version=self.version)
        kind.save_arrays(self.path, arrays, {"step": step, "fingerprint": self.fingerprint})

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state if resuming, and return the number of steps already done."""
        if not self.resume:
            return 0
        if not self.path.exists():
            log.warning("There is no checkpoint at %s; training from the start.", self.path)
            return 0
        arrays, header = FORMAT.load_arrays(self.path)
        require_same_run(header["fingerprint"], self.fingerprint, self.path)
        for name, parameter in trainable(model).items():
            parameter.detach().copy_(torch.from_numpy(arrays.pop(f"model/{name}")))
        saved = optimizer.state_dict()
        for key, value in arrays.items():
            _, index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = torch.tensor(value)
        optimizer.load_state_dict(saved)
        log.info("Resuming after step %d.", header["step"])
        return header["step"]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """A tied parameter appears under its first name only."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}
