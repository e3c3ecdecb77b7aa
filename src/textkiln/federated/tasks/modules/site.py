"""Any `nn.Module`, from a site's side."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from textkiln.federated.messages import Message, Record
from textkiln.federated.privacy.policy import Refusal
from textkiln.federated.simulation.partitions import hold_out
from textkiln.federated.site import Site
from textkiln.federated.tasks.modules.definition import Task
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.plan import (
    ModulePlan,
    describe_images,
    model_digest,
    sound_images,
)
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.stages import STAGES
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import Weights


@dataclass
class ModuleSite(Site[ModulePlan]):
    source: Any  # the rows, in any form that `Rows` takes
    own: Task | None = None  # None for images

    STAGES = STAGES

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.plan.rounds:
            raise Refusal(f"The task {self.plan.task} is trained in rounds, and this run has none.")

    @property
    def examples(self) -> Rows:
        return self._split[0]

    @property
    def held(self) -> Rows | None:
        return self._split[1]

    def about(self) -> Record:
        return {} if self.own or self.plan.digest else {"images": describe_images(self.source)}

    def task(self, head: Weights | None) -> ModuleTask:
        return self._task

    def model(self, request: Message) -> nn.Module:
        return self._task.plain(self._task.holding(request.parts["weights"], self.device))

    def save(self, request: Message, out: Path) -> None:
        assert self.plan.rounds
        save_module(self.model(request), out, self.plan.source, self.plan.rounds, {})

    @cached_property
    def _split(self) -> tuple[Rows, Rows | None]:
        """A simulated site is given `Rows`. Others take the model's type, once that is settled."""
        plan, rows = self.plan, self.source
        if not isinstance(rows, Rows):
            collate = self.own.collate_fn if self.own else None
            rows = self._task.read(rows) if plan.digest else Rows(rows, collate)
        if not plan.validation:
            return rows, None
        training, held = hold_out({"": np.arange(len(rows))}, plan.validation, plan.seed)
        return (rows.part(training[""]), rows.part(held[""])) if held else (rows, None)

    @cached_property
    def _task(self) -> ModuleTask:
        plan = self.plan
        if not self.own:
            (classes, *size), (room, *wanted) = describe_images(self.source), plan.images or [0]
            if not sound_images(plan.images) or size != wanted or classes > room:
                raise Refusal(
                    "This site's images have another size than the run's, or more classes."
                )
        task = plan.build(self.own)
        if model_digest(task.template) != plan.digest:
            raise Refusal(
                f"This site's {plan.task} builds another model than the coordinator's: its tensors "
                "differ in name or shape, or its frozen ones in value. Use the same code at both."
            )
        return task
