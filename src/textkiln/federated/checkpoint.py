"""A run's state, and its checkpoint, history and per-site files on disk."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.atomic import atomic_path, beside
from textkiln.errors import require
from textkiln.federated.results import json_lines
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights
from textkiln.progress import log
from textkiln.storage import Format, chosen, require_same_run

FORMAT = Format("textkiln federated checkpoint", 2)
_CHECKPOINT, _HISTORY = "checkpoint.safetensors", "history.jsonl"


@dataclass
class RunState:
    folder: Path
    fingerprint: str  # stands for the run's data, starting weights and settings
    site_rows: Mapping[str, int]  # by name, in the order of the sites' numbers
    parameters: Collection[str]  # which of the weights are trained; the rest are buffers
    weights: Weights
    memory: Weights = field(default_factory=dict)  # the strategy's
    history: list[dict[str, Any]] = field(default_factory=list)
    _site_rounds: dict[str, int] = field(default_factory=dict)  # when each site's file was written
    _pending: list[str] = field(default_factory=list)

    def start(self, resume: bool) -> None:
        if resume and (self.folder / _CHECKPOINT).exists():
            self._load()
            log.info("Resuming after round %d.", len(self.history))
        else:
            if resume:
                log.warning("There is no checkpoint in %s; starting from round 1.", self.folder)
            (self.folder / _CHECKPOINT).unlink(missing_ok=True)
        with atomic_path(self.folder / _HISTORY) as draft:
            draft.write_text(json_lines(self.history), "utf-8")

    def save(self, record: dict[str, Any]) -> None:
        """End a round with its record."""
        self.history.append(record)
        # The line goes first: resuming drops any that the checkpoint does not count.
        with (self.folder / _HISTORY).open("a", encoding="utf-8") as file:
            file.write(json_lines([record]))
        outdated = dict.fromkeys(self._pending, len(self.history))
        if not record["skipped"]:
            before, self._site_rounds = self._site_rounds, self._site_rounds | outdated
            outdated = {site: before[site] for site in outdated if site in before}
        arrays = {f"weights/{name}": array for name, array in self.weights.items()}
        arrays |= {f"memory/{name}": array for name, array in self.memory.items()}
        header: dict[str, Any] = {"round": len(self.history), "control_rounds": self._site_rounds}
        header["fingerprint"] = self.fingerprint
        FORMAT.save_arrays(self.folder / _CHECKPOINT, arrays, header)
        for site, number in outdated.items():
            self._site_path(site, number).unlink(missing_ok=True)
        self._pending = []

    def remember(self, site: int, arrays: Weights) -> None:
        """Keep arrays for one site, on disk. They count once the round has met its quorum."""
        FORMAT.save_arrays(self._site_path(site, len(self.history) + 1), arrays, {}, tidy=False)
        self._pending.append(str(site))

    def site_memory(self, site: int) -> Weights | None:
        number = self._site_rounds.get(str(site))
        return FORMAT.load_arrays(self._site_path(site, number))[0] if number else None

    def _site_path(self, site: int | str, number: int) -> Path:
        return self.folder / "controls" / f"site-{site}-round-{number}.safetensors"

    def _load(self) -> None:
        arrays, header = FORMAT.load_arrays(self.folder / _CHECKPOINT)
        require_same_run(header["fingerprint"], self.fingerprint, self.folder)
        path = self.folder / _HISTORY
        lines = path.read_bytes().splitlines() if path.exists() else []
        require(len(lines) >= header["round"], f"{path} is damaged. Start again.")
        self.history = [json.loads(line) for line in lines[: header["round"]]]
        self.weights, self._site_rounds = {}, header["control_rounds"]
        for key, array in arrays.items():
            part, name = key.split("/", 1)
            (self.weights if part == "weights" else self.memory)[name] = array


def fingerprint(start: Weights, settings: Rounds, site_rows: dict[str, int], data: str) -> str:
    """A run can be resumed for longer, unless its privacy budget was spread over its rounds."""
    resumable = settings if settings.epsilon else replace(settings, rounds=1)
    described = [chosen(resumable), site_rows, data]
    digest = hashlib.sha256(json.dumps(described, default=float).encode())
    for array in start.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def stored_version(folder: Path) -> int | None:
    """The versions are laid out alike. A run of version 1 began under the first release's rules."""
    path = folder / _CHECKPOINT
    return FORMAT.load_header(path)["format_version"] if path.exists() else None


def run_folder(out: Path) -> Path:
    return beside(out, "textkiln-run")
