"""A run's state, and its checkpoint, history and per-site files on disk."""

import copy
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.atomic import atomic_path, beside
from textkiln._support.progress import log
from textkiln._support.run_record import json_lines, without_draw
from textkiln._support.storage import Format, chosen, require_same_run
from textkiln.errors import require
from textkiln.federated.rounds import attributes
from textkiln.federated.rounds.site_files import SiteFiles
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import own_attributes
from textkiln.federated.weights import Weights

FORMAT = Format("textkiln federated checkpoint", 4)
_CHECKPOINT, _HISTORY = "checkpoint.safetensors", "history.jsonl"


@dataclass
class RunState:
    folder: Path
    # Of the run's data, starting weights and settings; then as an earlier release had them.
    fingerprints: list[str]
    site_rows: Mapping[str, int]  # by name, in the order of the sites' numbers
    parameters: Collection[str]  # which of the weights are trained; the rest are buffers
    weights: Weights
    settings: Rounds
    strategy: Any
    custom: bool = False  # whether the strategy is a user's
    checkpoints: bool = True
    history: list[dict[str, Any]] = field(default_factory=list)
    began: int | None = FORMAT.version  # in which version; the first releases did not say

    def __post_init__(self) -> None:
        self.controls = SiteFiles(self.folder / "controls", FORMAT, self.site_rows)
        self.local = SiteFiles(self.folder / "local", FORMAT, self.site_rows)

    def start(self, resume: bool) -> None:
        if resume and is_stored(self.folder):
            self._load()
            log.info("Resuming after round %d.", len(self.history))
        else:
            if resume:
                log.warning("There is no checkpoint in %s; starting from round 1.", self.folder)
            (self.folder / _CHECKPOINT).unlink(missing_ok=True)
        with atomic_path(self.folder / _HISTORY) as draft:
            draft.write_text(json_lines(self.history), "utf-8")

    def begin(self, record: dict[str, Any]) -> None:
        """Start a round, and show it to the strategy."""
        self.controls.round = self.local.round = record["round"]
        # A user's change in place would reach the sites that have yet to train.
        weights = copy.deepcopy(self.weights) if self.custom else self.weights
        shown = {"settings": self.settings, "round": record["round"], "weights": weights}
        shown |= {"parameters": self.parameters, "sites": dict(self.site_rows), "record": record}
        vars(self.strategy).update(shown, _run=self)

    def end(self, record: dict[str, Any], evaluate: Callable[[Weights], dict[str, Any]]) -> None:
        outdated = self.controls.commit() + self.local.commit()
        self.history.append(self._kept(record | evaluate(self.weights)))
        if self.checkpoints:
            self._save()
        for path in outdated:
            path.unlink(missing_ok=True)

    def _kept(self, record: dict[str, Any]) -> dict[str, Any]:
        return without_draw(record) if self.settings.samples_in_secret else record

    def _save(self) -> None:
        # The line goes first: resuming drops any that the checkpoint does not count.
        with (self.folder / _HISTORY).open("a", encoding="utf-8") as file:
            file.write(json_lines(self.history[-1:]))
        header: dict[str, Any] = {"round": len(self.history), "fingerprint": self.fingerprints[0]}
        header |= {"control_rounds": self.controls.rounds, "local_rounds": self.local.rounds}
        header["began"] = self.began
        header["attributes"], held = attributes.pack(own_attributes(self.strategy))
        arrays = {f"weights/{name}": array for name, array in self.weights.items()}
        arrays |= {f"attributes/{name}": array for name, array in held.items()}
        FORMAT.save_arrays(self.folder / _CHECKPOINT, arrays, header)

    def _load(self) -> None:
        arrays, header = FORMAT.load_arrays(self.folder / _CHECKPOINT)
        today, *earlier = self.fingerprints
        if header["fingerprint"] not in earlier:
            require_same_run(header["fingerprint"], today, self.folder)
        if header["format_version"] < FORMAT.version or header["fingerprint"] != today:
            note_earlier_release()
        path = self.folder / _HISTORY
        lines = path.read_bytes().splitlines() if path.exists() else []
        require(len(lines) >= header["round"], f"{path} is damaged. Start again.")
        self.history = [self._kept(json.loads(line)) for line in lines[: header["round"]]]
        self.began, self.controls.rounds = header.get("began"), header["control_rounds"]
        self.local.rounds = header.get("local_rounds", {})
        parts: dict[str, Weights] = defaultdict(dict)
        for key, array in arrays.items():
            part, name = key.split("/", 1)
            parts[part][name] = array
        self.weights = {name: parts["weights"][name] for name in self.weights}
        attributes.restore(self.strategy, header.get("attributes", {}), parts["attributes"])
        for key, array in parts["memory"].items():  # how versions 1 and 2 kept a strategy's dicts
            attribute, name = key.split("/", 1)
            getattr(self.strategy, attribute)[name] = array


def fingerprint(start: Weights, settings: Rounds, site_rows: dict[str, int], data: str) -> str:
    """A run can be resumed for longer, unless its privacy budget was spread over its rounds."""
    resumable = settings if settings.epsilon else replace(settings, rounds=1)
    described = [chosen(resumable), site_rows, data]
    digest = hashlib.sha256(json.dumps(described, default=float).encode())
    for array in start.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def is_stored(folder: Path) -> bool:
    return (folder / _CHECKPOINT).exists()


def began_in_a_first_release(folder: Path) -> bool:
    return is_stored(folder) and not FORMAT.load_header(folder / _CHECKPOINT).get("began")


def note_earlier_release() -> None:
    log.warning(
        "This run began with an earlier release of textkiln, and goes on under this one's rules. "
        "A site may now withhold more, and hold out other rows. If the model has learnt from some "
        "of those, the scores on them are too high."
    )


def run_folder(out: Path) -> Path:
    return beside(out, "textkiln-run")
