"""The coordinator's side of a task, which is the same whatever reaches the sites."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.plan import AnyPlan, Setup
from textkiln.federated.rounds.trainer import SiteTask
from textkiln.federated.stage import Stage


class Learner(ABC, Generic[AnyPlan]):
    stages: Sequence[Stage]  # all that the task has, in their order

    @abstractmethod
    def plan(self, draft: AnyPlan, training: Training, sites: int) -> AnyPlan:
        """Fill in the task's defaults, and refuse what it cannot do."""

    @abstractmethod
    def settle(self, draft: AnyPlan, about: list[Record]) -> AnyPlan:
        """Complete the plan from what the sites say of themselves."""

    @abstractmethod
    def digest(self, plan: AnyPlan) -> str:
        """Of the model that training starts from, as it is here and now."""

    @abstractmethod
    def task(self, setup: Setup[AnyPlan]) -> SiteTask:
        """How the sites train the weights."""

    @abstractmethod
    def fingerprint(self, plan: AnyPlan, sites: list[Any]) -> str:
        """Stands for the rows of simulated `Site`s. Stored checkpoints depend on it."""

    @abstractmethod
    def scores(self, setup: Setup[AnyPlan]) -> Record:
        """Of the model so far, on whatever rows the coordinator has."""

    @abstractmethod
    def save(self, setup: Setup[AnyPlan], out: Path, extras: Mapping[str, str]) -> None:
        """Write the model folder, with some further files."""
