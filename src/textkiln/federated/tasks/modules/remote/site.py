"""Any `nn.Module` across machines, from a site's side."""

from dataclasses import dataclass
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from textkiln._support.devices import choose_device
from textkiln._support.folders import check_destination
from textkiln.errors import require
from textkiln.federated.backends.network.credentials import Invitation
from textkiln.federated.backends.network.flower.connection import Connection
from textkiln.federated.backends.network.flower.secure_sum import WHOLE_NUMBERS
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.site.client import Client
from textkiln.federated.backends.network.site.handlers import Handlers
from textkiln.federated.privacy.ledger import Ledger
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.simulation.partitions import hold_out
from textkiln.federated.site import SiteTrainer
from textkiln.federated.tasks.modules.definition import Task
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.remote.plan import (
    LOSS_UNIT,
    ModulePlan,
    describe_images,
    model_digest,
    own_task,
    read_rows,
)
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.scoring import score
from textkiln.federated.weights import Weights, fault, read_weights, travelling, write_weights


def join_module(
    invitation: Invitation,
    name: str,
    data: Path,
    out: Path,
    policy: Policy,
    device: str,
    threads: int,
    wait: float,
) -> None:
    """``textkiln federate join`` with --task, or for images."""
    check_destination(out)
    choose_device(device)
    own = own_task(name)
    source = read_rows(own, data, "train")
    count = len(Rows(source, own.collate_fn if own else None))
    require(count, f"{data} has no rows.")
    site = partial(ModuleSite, own, source, count, out, device, threads)
    ledger = Ledger(invitation.key)
    Client(Connection(invitation, wait), policy, ModulePlan, site, out, ledger, name).run()


@dataclass
class ModuleSite(Handlers):
    own: Task | None
    source: Any
    all_rows: int
    out: Path
    device: str
    threads: int
    plan: ModulePlan

    def __post_init__(self) -> None:
        plan = self.plan
        if not plan.rounds:
            raise Refusal(f"The task {plan.task} is trained in rounds, and this run has none.")
        training, held = hold_out({"": np.arange(self.all_rows)}, plan.validation, plan.seed)
        self.rows = len(training[""])
        if not plan.digest:
            return
        if not self.own:
            (classes, *size), (room, *wanted) = describe_images(self.source), plan.images or [0]
            if size != wanted or classes > room:
                raise Refusal(
                    "This site's images have another size than the run's, or more classes."
                )
        self._task = task = plan.build(self.own)
        if model_digest(task.template) != plan.digest:
            raise Refusal(
                f"This site's {plan.task} builds another model than the coordinator's: its tensors "
                "differ in name or shape, or its frozen ones in value. Use the same code at both."
            )
        everything = task.read(self.source)
        task.sites = {"": everything.part(training[""]) if held else everything}
        self._held = everything.part(held[""]) if held else None
        self._trainer = SiteTrainer(task, plan.rounds, choose_device(self.device), self.threads)

    def about(self) -> dict[str, Any]:
        return {} if self.own else {"images": describe_images(self.source)}

    def trainer(self, request: Message) -> SiteTrainer:
        self._require_fit(request, self._task.template)
        return self._trainer

    def evaluate(self, request: Message) -> Weights:
        """The rows judged by their class, the right ones, the other rows, and their summed loss."""
        counts = np.zeros(4, np.int64)
        if self._held:
            found = score(self._task, self._model(request), self._held)
            if found.guesses:
                counts[:2] = found.rows, sum(map(eq, *found.guesses))
            elif abs(total := found.rows * (found.loss or 0) / LOSS_UNIT) < WHOLE_NUMBERS or (
                np.isfinite(total)
                and (self.plan.wide_sums or not self.plan.privacy.secure_aggregation)
            ):
                counts[2:] = found.rows, np.clip(round(total), -(2**62), 2**62)
        return {"scores": counts}

    def save(self, request: Message) -> None:
        assert self.plan.rounds
        save_module(self._model(request), self.out, self.plan.source, self.plan.rounds, {})

    def _model(self, request: Message) -> nn.Module:
        model = self._task.model(choose_device(self.device))
        self._require_fit(request, model)
        write_weights(travelling(model), request.parts["weights"])
        return self._task.plain(model)

    def _require_fit(self, request: Message, model: nn.Module) -> None:
        cause = fault(request.parts["weights"], read_weights(travelling(model)))
        require(not cause, f"The coordinator's weights do not fit: {cause}.")
