"""Any `nn.Module`, from the coordinator's side."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from textkiln.errors import TrainingError, require
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.settings import Rounds
from textkiln.federated.stage import Stage
from textkiln.federated.tasks.modules.definition import Task
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.judge import Judge
from textkiln.federated.tasks.modules.optimizers import require_fit, settled_lr
from textkiln.federated.tasks.modules.plan import (
    ModulePlan,
    describe_images,
    model_digest,
    sound_images,
)
from textkiln.federated.tasks.modules.stages import STAGES
from textkiln.federated.tasks.modules.task import ModuleTask


@dataclass
class ModuleLearner(Learner[ModulePlan]):
    own: Task | None  # None for images
    device: torch.device
    test: Any = None  # in any form that `Rows` takes
    held: Mapping[str, Any] = field(default_factory=dict)  # simulated sites' rows, by name
    _: KW_ONLY
    # For a model that is at hand, in rounds that have a Python user's own parts.
    given: Judge | None = None
    stages: Sequence[Stage] = STAGES
    extras: str = ""  # what a checkpoint must agree in, beyond the plan and the rows

    def plan(self, draft: ModulePlan, training: Training, sites: int) -> ModulePlan:
        own, defaults = self.own, dict[str, Any](strategy=Rounds.strategy)
        if own:
            model = replace(draft, lora=training.lora or 0).build(own).template
            given = (own.optimizer, model, training.lr, training.momentum or 0)
            defaults["lr"], optimizer = settled_lr(*given)
        plan = training.plan(draft, sites, defaults)
        require(plan.rounds, f'{plan.strategy} is for text. Use `strategy="fedavg"` or another.')
        assert plan.rounds
        if own:
            require_fit(optimizer, plan.rounds, plan.rounds.new_strategy(), own.local_step)
        require(
            own or draft.images or self.test or not plan.privacy.epsilon,
            "With `epsilon=` the sites do not tell their classes. Give `test=` a folder with all.",
        )
        return plan

    def settle(self, draft: ModulePlan, about: list[Record]) -> ModulePlan:
        if not (self.own or draft.digest):
            draft = replace(draft, images=_agreed_images(about, self.test))
        return replace(draft, digest=draft.digest or self.digest(draft))

    def digest(self, plan: ModulePlan) -> str:
        return model_digest(self.judge(plan).task.template)

    def task(self, setup: Setup[ModulePlan]) -> ModuleTask:
        return self.judge(setup.plan).task

    def fingerprint(self, plan: ModulePlan, sites: list[Any]) -> str:
        return self.extras + "".join(site.examples.digest() for site in sites)

    def scores(self, setup: Setup[ModulePlan]) -> Record:
        return self.judge(setup.plan).scores(setup)

    def save(self, setup: Setup[ModulePlan], out: Path, extras: Mapping[str, str]) -> None:
        plan = setup.plan
        assert plan.rounds
        save_module(self.judge(plan).model(setup), out, plan.source, plan.rounds, extras)

    def judge(self, plan: ModulePlan) -> Judge:
        """A run's model does not change once its plan is settled, so it is built only once."""
        if not self.given:
            rows, evaluate = (self.test, self.held), self.own.evaluate if self.own else None
            self.given = Judge(plan.build(self.own), self.device, *rows, evaluate)
        return self.given


def _agreed_images(about: list[Record], test: Any) -> list[int]:
    """The size that the test images or most sites have, and room for all their classes."""
    told = [site["images"] for site in about if sound_images(site.get("images"))]
    sizes = [own[1:] for own in told]
    told += [describe_images(test)] if test else []
    if not told:
        raise TrainingError("No site told the size of its images, so no model was made.")
    size = told[-1][1:] if test else max(sizes, key=sizes.count)
    return [max(classes for classes, *own in told if own == size), *size]
