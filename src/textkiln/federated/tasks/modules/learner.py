"""Any `nn.Module`, from the coordinator's side."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from textkiln.errors import TrainingError, require
from textkiln.federated.learner import Learner
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.definition import Task
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.judge import Judge
from textkiln.federated.tasks.modules.optimizers import is_plain_sgd, settled_lr
from textkiln.federated.tasks.modules.plan import (
    ModulePlan,
    describe_images,
    model_digest,
    sound_images,
)
from textkiln.federated.tasks.modules.stages import STAGES
from textkiln.federated.tasks.modules.task import ModuleTask


class ModuleLearner(Learner[ModulePlan]):
    stages = STAGES

    def __init__(
        self, own: Task | None, device: torch.device, test: Any, held: Mapping[str, Any] = {}
    ) -> None:
        """`own` is None for images. The rows are in any form that `Rows` takes."""
        self._own, self._device, self._test, self._held = own, device, test, held
        self._judges: dict[Any, Judge] = {}

    def plan(self, draft: ModulePlan, training: Training, sites: int) -> ModulePlan:
        own, defaults = self._own, dict[str, Any](strategy=Rounds.strategy)
        if own:
            model = replace(draft, lora=training.lora or 0).build(own).template
            given = (own.optimizer, model, training.lr, training.momentum or 0)
            defaults["lr"], optimizer = settled_lr(*given)
        plan = training.plan(draft, sites, defaults)
        require(plan.rounds, f'{plan.strategy} is for text. Use `strategy="fedavg"` or another.')
        assert plan.rounds
        require(
            not (own and plan.rounds.new_strategy().needs_plain_sgd) or is_plain_sgd(optimizer),
            f"{plan.strategy}'s corrections assume plain SGD, and the task has another optimiser.",
        )
        require(
            own or draft.images or self._test or not plan.privacy.epsilon,
            "With `epsilon=` the sites do not tell their classes. Give `test=` a folder with all.",
        )
        return plan

    def settle(self, draft: ModulePlan, about: list[Record]) -> ModulePlan:
        if not (self._own or draft.images):
            draft = replace(draft, images=_agreed_images(about, self._test))
        return replace(draft, digest=draft.digest or self.digest(draft))

    def digest(self, plan: ModulePlan) -> str:
        return model_digest(self.judge(plan).task.template)

    def task(self, setup: Setup[ModulePlan]) -> ModuleTask:
        return self.judge(setup.plan).task

    def fingerprint(self, plan: ModulePlan, sites: list[Any]) -> str:
        return "".join(site.examples.digest() for site in sites)

    def scores(self, setup: Setup[ModulePlan]) -> Record:
        return self.judge(setup.plan).scores(setup)

    def save(self, setup: Setup[ModulePlan], out: Path, extras: Mapping[str, str]) -> None:
        plan = setup.plan
        assert plan.rounds
        save_module(self.judge(plan).model(setup), out, plan.source, plan.rounds, extras)

    def judge(self, plan: ModulePlan) -> Judge:
        if (key := (plan.seed, plan.lora, *(plan.images or ()))) not in self._judges:
            rows, evaluate = (self._test, self._held), self._own.evaluate if self._own else None
            self._judges[key] = Judge(plan.build(self._own), self._device, *rows, evaluate)
        return self._judges[key]


def _agreed_images(about: list[Record], test: Any) -> list[int]:
    """The size that the test images or most sites have, and room for all their classes."""
    told = [site["images"] for site in about if sound_images(site.get("images"))]
    sizes = [own[1:] for own in told]
    told += [describe_images(test)] if test else []
    if not told:
        raise TrainingError("No site told the size of its images, so no model was made.")
    size = told[-1][1:] if test else max(sizes, key=sizes.count)
    return [max(classes for classes, *own in told if own == size), *size]
