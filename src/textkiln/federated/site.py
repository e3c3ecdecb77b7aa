"""A site's side of a run, which is the same whatever carries its answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Generic

import numpy as np
import torch

from textkiln.federated.messages import Message, Record
from textkiln.federated.plan import AnyPlan
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.rounds.trainer import SiteTask
from textkiln.federated.stage import Stage
from textkiln.federated.weights import Weights


@dataclass
class Site(ABC, Generic[AnyPlan]):
    """One site under one plan. A task supplies the rows, and this class decides what may leave."""

    plan: AnyPlan
    _: KW_ONLY
    device: torch.device
    policy: Policy = Policy()
    threads: int = 1  # for training on a CPU

    STAGES: ClassVar[Sequence[Stage]]

    def __post_init__(self) -> None:
        self.policy.check(self.plan)

    @property
    @abstractmethod
    def examples(self) -> Sized:
        """The rows to learn from, as `task` takes them."""

    @abstractmethod
    def about(self) -> Record:
        """What the coordinator needs in order to settle the plan, such as the labels."""

    @abstractmethod
    def task(self, head: Weights | None) -> SiteTask:
        """How to train the weights."""

    @abstractmethod
    def save(self, request: Message, out: Path) -> None:
        """Write the finished model."""

    @property
    def digest(self) -> str:
        """Stands for the rows. It stays at the site, and tells when stored answers are outdated."""
        raise Refusal("This task cannot protect each row.")

    @property
    def rows(self) -> int:
        return len(self.examples)

    @property
    def sharers(self) -> int:
        """The sites that this one shares its noise with, itself included."""
        return self.policy.sharers(self.plan)

    @property
    def stages(self) -> list[Stage]:
        """They follow from the plan that the policy has accepted, and never from a request."""
        return [stage for stage in self.STAGES if stage.wanted(self.plan)]

    def introduce(self) -> Record:
        privacy = self.plan.privacy
        rows = {} if privacy.secure_aggregation else {"rows": self.rows}
        return {} if privacy.epsilon else self.about() | rows

    def stage(self, request: Message) -> Stage:
        stage = next((own for own in self.stages if own.name == request.kind), None)
        if stage is None:
            raise Refusal("The coordinator asked for something that is no part of this run.")
        if self.plan.privacy.epsilon and not stage.private(self.plan):
            raise Refusal("The coordinator asked for something that `epsilon=` does not cover.")
        return stage

    def answer(self, request: Message, budget: Callable[..., Weights] | None = None) -> Weights:
        """A real site has a `budget`, as in `Budget.answer`, to do the work of a private answer."""
        stage = self.stage(request)
        work = partial(stage.answer, self, request)
        if not self.plan.protects_rows:
            return work()
        number, shares = self._place(stage, request)
        arrays = budget(self.plan, self.digest, request, number, shares, work) if budget else work()
        return arrays | ({"noise": np.array([1 / self.sharers])} if self.plan.shares_noise else {})

    def _place(self, stage: Stage, request: Message) -> tuple[int, list[float]]:
        """The request's number among all of the run's private rounds, and their shares."""
        each, place = [own.shares(self.plan) for own in self.stages], self.stages.index(stage)
        number, shares = request.fields.get("round", 0), [share for own in each for share in own]
        if type(number) is not int or not 0 <= number < len(each[place]):
            raise Refusal("The coordinator asked for a round that the run does not have.")
        if sum(shares) > 1 + 1e-9:
            raise Refusal("The run's stages would spend more than its `epsilon=`.")
        return sum(map(len, each[:place])) + number, shares
