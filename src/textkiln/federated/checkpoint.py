"""A run's checkpoint, history and per-site state on disk."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights
from textkiln.progress import log
from textkiln.storage import Format, atomic_path, chosen

FORMAT = Format("textkiln federated checkpoint", 1)


@dataclass
class RunState:
    weights: Weights
    memory: Weights = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    # The round in which each site's SCAFFOLD control was last written.
    control_rounds: dict[str, int] = field(default_factory=dict)


class RunFolder:
    """`fingerprint` stands for the run's data, starting weights and settings."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path, self._fingerprint = path, fingerprint
        self._checkpoint = path / "checkpoint.safetensors"
        self._history = path / "history.jsonl"

    def start(self, weights: Weights, resume: bool) -> RunState:
        state = RunState(weights)
        if resume and self._checkpoint.exists():
            state = self._load()
            log.info("Resuming after round %d.", len(state.history))
        else:
            if resume:
                log.warning("There is no checkpoint in %s; starting from round 1.", self.path)
            self._checkpoint.unlink(missing_ok=True)
        with atomic_path(self._history) as draft:
            draft.write_text("".join(map(_line, state.history)), "utf-8")
        return state

    def save(self, state: RunState) -> None:
        # The line goes first: resuming drops any that the checkpoint does not count.
        with self._history.open("a", encoding="utf-8") as file:
            file.write(_line(state.history[-1]))
        arrays = {f"weights/{name}": array for name, array in state.weights.items()}
        arrays |= {f"memory/{name}": array for name, array in state.memory.items()}
        header = {
            "fingerprint": self._fingerprint,
            "round": len(state.history),
            "control_rounds": state.control_rounds,
        }
        _save(self._checkpoint, arrays, header)

    def control_path(self, site: int, number: int) -> Path:
        return self.path / "controls" / f"site-{site}-round-{number}.safetensors"

    def save_control(self, site: int, number: int, control: Weights) -> None:
        _save(self.control_path(site, number), control, {})

    def load_control(self, site: int, number: int) -> Weights:
        tensors, _ = FORMAT.load_tensors(self.control_path(site, number))
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def _load(self) -> RunState:
        tensors, header = FORMAT.load_tensors(self._checkpoint)
        require(
            header["fingerprint"] == self._fingerprint,
            f"{self.path} is from a run with other data or settings. "
            "Repeat that run's command, or leave out --resume to start again.",
        )
        lines = self._history.read_bytes().splitlines() if self._history.exists() else []
        require(len(lines) >= header["round"], f"{self._history} is damaged. Start again.")
        history = [json.loads(line) for line in lines[: header["round"]]]
        state = RunState({}, {}, history, header["control_rounds"])
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            (state.weights if part == "weights" else state.memory)[name] = tensor.numpy().copy()
        return state


def fingerprint(start: Weights, settings: Rounds, site_rows: dict[str, int], data: str) -> str:
    described = [chosen(resumable(settings)), site_rows, data]
    digest = hashlib.sha256(json.dumps(described, default=float).encode())
    for array in start.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def resumable(settings: Rounds) -> Rounds:
    """A run can be resumed for longer, unless its privacy budget was spread over its rounds."""
    return settings if settings.epsilon else replace(settings, rounds=1)


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record) + "\n"


def _save(path: Path, arrays: Weights, header: dict[str, Any]) -> None:
    tensors = {
        name: torch.from_numpy(np.require(a, None, ["C", "W"])) for name, a in arrays.items()
    }
    FORMAT.save_tensors(path, tensors, header)
