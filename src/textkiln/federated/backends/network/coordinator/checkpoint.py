"""A run's `Setup` on disk, so that a restarted coordinator need not ask for it again."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from textkiln._support.storage import Format, require_same_run
from textkiln.federated.checkpoint import run_folder
from textkiln.federated.options import Training
from textkiln.federated.plan import ONE_ROUND, AnyPlan, Setup

FORMAT = Format("textkiln coordinator checkpoint", 3)
FILE = "opening.safetensors"


@dataclass
class Checkpoint:
    folder: Path
    fingerprint: str  # of the command's settings
    served: list[str] = field(default_factory=list)  # the sites that have the final model

    def save(self, setup: Setup) -> None:
        header: dict[str, Any] = asdict(setup) | {
            "asked_for": self.fingerprint,
            "served": self.served,
        }
        FORMAT.save_arrays(self.folder / FILE, header.pop("head"), {"opening": header})

    def load(self, kind: type[AnyPlan]) -> Setup[AnyPlan]:
        arrays, header = FORMAT.load_arrays(self.folder / FILE)
        stored = header["opening"] | {"head": arrays}
        require_same_run(stored.pop("asked_for"), self.fingerprint, self.folder)
        self.served = stored.pop("served")
        plan = kind.from_json(stored.pop("plan"))
        if header["format_version"] < 3 and plan.rounds and not plan.task:
            plan = replace(plan, small_classes=True)
        return Setup(plan, **stored)


def as_begun(out: Path, draft: AnyPlan, training: Training) -> tuple[AnyPlan, Training]:
    """For resuming: what the command leaves to the defaults stays as the stopped run had it."""
    if not (path := run_folder(out) / FILE).exists():
        return draft, training
    stored = FORMAT.load_header(path)["opening"]["plan"]
    if draft.privacy.secure_aggregation is None and not stored["privacy"]["secure_aggregation"]:
        draft = replace(draft, privacy=replace(draft.privacy, secure_aggregation=False))
    if not (training.strategy or stored["rounds"] or stored.get("head_steps")):
        training = replace(training, strategy=ONE_ROUND)
    return draft, training
