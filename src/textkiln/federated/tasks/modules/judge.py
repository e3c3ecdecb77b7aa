"""The coordinator's copy of a module, and its scores after each round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from textkiln.errors import require
from textkiln.federated.messages import Record
from textkiln.federated.plan import Setup
from textkiln.federated.strategies.aggregation import weighted_mean
from textkiln.federated.tasks.modules.scoring import record_scores, score
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import Weights, read_weights, travelling, write_weights


@dataclass
class Judge:
    """One model that is given each round's weights, and the rows that it is scored on."""

    task: ModuleTask
    device: torch.device
    test: Any = None
    held: Mapping[str, Any] = field(default_factory=dict)  # simulated sites' rows, by name
    evaluate: Callable[[nn.Module], Record] | None = None
    local: list[str] = field(default_factory=list)  # the tensors that stay at their site

    def __post_init__(self) -> None:
        task, self.trained = self.task, self.task.model(self.device)
        self._start = read_weights({name: travelling(self.trained)[name] for name in self.local})
        self._test = None if self.test is None else task.read(self.test)
        self._held = {name: rows for name, own in self.held.items() if len(rows := task.read(own))}

    def model(self, setup: Setup, site: str | None = None) -> nn.Module:
        """With that site's own tensors, or else the mean of those sites' that have trained."""
        own = self.own(setup, site) if site is not None else self._mean_local(setup)
        write_weights(travelling(self.trained), setup.weights | own)
        return self.task.plain(self.trained).eval()

    def own(self, setup: Setup, site: str) -> Weights:
        return setup.local(site) or self._start

    def scores(self, setup: Setup) -> Record:
        shared = self.model(setup) if self._held and not self.local else None
        by_site = {
            name: score(self.task, shared or self.model(setup, name), rows)
            for name, rows in self._held.items()
        }
        if not (self._test or self.evaluate):
            return record_scores(None, by_site)
        whole = shared or self.model(setup)
        scores = record_scores(score(self.task, whole, self._test) if self._test else None, by_site)
        further = self.evaluate(whole) if self.evaluate else {}
        require(isinstance(further, Mapping), 'evaluate= must return a dict, such as {"auc": 0.9}.')
        return scores | dict(further)

    def _mean_local(self, setup: Setup) -> Weights:
        found = ((setup.local(name), rows) for name, rows in setup.site_rows.items())
        return weighted_mean((own, rows) for own, rows in found if own) if self.local else {}
