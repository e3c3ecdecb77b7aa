"""What a run has settled before its rounds, kept so that a restarted coordinator need not ask."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from textkiln.federated.weights import Weights
from textkiln.storage import Format
from textkiln.text_federation.plan import Plan

FORMAT = Format("textkiln coordinator checkpoint", 1)
FILE = "opening.safetensors"


@dataclass
class Opening:
    asked_for: str  # a fingerprint of the command's settings
    plan: Plan
    site_rows: dict[str, int]  # in the order of the sites' numbers; 0 where they are not known
    total_rows: int
    head: dict[str, Weights] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    served: list[str] = field(default_factory=list)  # the sites that have the final model

    def save(self, folder: Path) -> None:
        header = {name: value for name, value in vars(self).items() if name != "head"}
        tensors = {
            name: torch.tensor(a).contiguous() for name, a in self.head.get("head", {}).items()
        }
        FORMAT.save_tensors(
            folder / FILE, tensors, {"opening": header | {"plan": asdict(self.plan)}}
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        tensors, header = FORMAT.load_tensors(folder / FILE)
        head = {"head": {name: t.numpy() for name, t in tensors.items()}} if tensors else {}
        stored = header["opening"]
        return cls(**stored | {"plan": Plan.from_json(stored["plan"]), "head": head})
