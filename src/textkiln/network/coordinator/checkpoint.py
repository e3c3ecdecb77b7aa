"""A run's `Setup` on disk, so that a restarted coordinator need not ask for it again."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from textkiln.federated.plan import AnyPlan, Setup
from textkiln.storage import Format, require_same_run

FORMAT = Format("textkiln coordinator checkpoint", 2)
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
        return Setup(kind.from_json(stored.pop("plan")), **stored)
