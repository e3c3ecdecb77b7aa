"""`Stage`, and the `Run` through which it reaches the sites."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from textkiln.errors import InputError, require
from textkiln.federated.backend import WHOLE_NUMBERS, Backend, Form
from textkiln.federated.messages import Answer, Causes, Failure, Message, Record
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.summary import LARGEST_PRODUCT
from textkiln.federated.weights import Weights, fault

_PRIVATE_BOUND = 2.0**21  # It must not depend on the rows; noise dwarfs its grid.
_ATTEMPTS = 3

AnyLearner = TypeVar("AnyLearner")


class Stage(ABC):
    """One kind of request: a site's `answer` to it, and what the coordinator does in `run`.

    It keeps no state. What it finds goes into the run's setup, which is what a checkpoint holds.
    """

    name: ClassVar[str]  # in requests, and in a site's log
    did: ClassVar[str] = "answered"  # for "only 2 sites answered"
    wide: ClassVar[bool] = False  # as in `Form`
    by_file: ClassVar[bool] = True  # whether a site can answer before it is asked

    @abstractmethod
    def wanted(self, plan: Plan) -> bool:
        """Whether such a run has this stage. A site answers no other."""

    @abstractmethod
    def answer(self, site: Any, request: Message) -> Weights:
        """At a `Site`: arrays that can be added up over the sites, once they are `opened`."""

    def opened(self, arrays: Weights, like: Weights | None = None) -> Weights:
        """For a stage whose answers travel packed. Another's answer must turn out `like` that."""
        return arrays

    def run(self, run: "Run") -> None:
        """At the coordinator, in the stages' order. After a restart it skips what it has done."""
        return

    def scores(self, run: "Run") -> Record:
        """At the coordinator, for the record of any round that gives a model."""
        return {}

    def accept(self, plan: Plan, arrays: Weights) -> Weights:
        """At the coordinator: one site's own answer as it is to count, or an InputError."""
        return arrays

    def shares(self, plan: Plan) -> Sequence[float]:
        """If `answer` adds noise for each row: each of its rounds' shares of the run's budget."""
        return ()

    def private(self, plan: Plan) -> bool:
        """Whether the run's epsilon covers the answers. If not, a site refuses a private run's."""
        return plan.protects_rows and bool(self.shares(plan))


@dataclass(frozen=True)
class Total:
    arrays: Weights  # in float64
    sites: list[str]
    noises: float  # how many times it holds the noise that privacy takes


@dataclass(frozen=True)
class Run(Generic[AnyLearner]):
    learner: AnyLearner  # a `Learner`, with whatever more its stages need
    backend: Backend
    setup: Setup
    present: list[str]  # A latecomer may have labels that the plan lacks, so it adds to no total.
    stages: Sequence[Stage]

    @property
    def plan(self) -> Any:
        return self.setup.plan

    def total(self, stage: Stage, like: Weights, request: Message | None = None) -> Total:
        """The sum of the sites' answers. Asking again costs them no privacy.

        Whole numbers add up exactly. Any others must be sums of the rows' features or products.
        """
        plan, request = self.plan, request or Message(stage.name)
        like = like | ({"noise": np.empty(1)} if plan.shares_noise else {})
        for attempts_left in reversed(range(_ATTEMPTS)):
            sums = {name: np.zeros(array.shape) for name, array in like.items()}
            causes: Causes = {}
            for reply in self._checked(stage, dict.fromkeys(self.present, request), like):
                if isinstance(reply, Failure):
                    causes[reply.site] = reply.cause
                    continue
                for name in sums:
                    sums[name] += reply.arrays[name]
            if not (causes and attempts_left and self.backend.wait(plan, self.present, causes)):
                break
        senders = self.backend.enough(plan, self.present, causes, stage.did)
        noises = max(sums.pop("noise").item(), 1) if plan.shares_noise else len(senders)
        return Total(sums, senders, noises)

    def counts(self, stage: Stage, like: Weights) -> dict[str, Weights]:
        """Each site's whole numbers about the model so far, or else their total, with no name.

        A site that is away is left out.
        """
        request = Message(stage.name, self.setup.facts, self.setup.parts)
        replies = self._checked(stage, dict.fromkeys(self.backend.names, request), like)
        answers = (reply for reply in replies if isinstance(reply, Answer))
        return {"" if answer.sites[1:] else answer.sites[0]: answer.arrays for answer in answers}

    def scores(self) -> Record:
        """Of the model so far. Those on the coordinator's test rows take the sites' place."""
        record: Record = {}
        for stage in self.stages:
            record |= stage.scores(self)
        return record | self.learner.scores(self.setup)  # type: ignore[attr-defined]

    def record(self, number: int, sites: list[str], scored: bool = True) -> None:
        """End a round. It is stored before the next is asked for, so resuming repeats a request."""
        record = {"round": number, "sites": sites} | (self.scores() if scored else {})
        self.setup.history.append(record | self.backend.traffic())
        self.backend.keep(self.setup)

    def _checked(
        self, stage: Stage, requests: dict[str, Message], like: Weights
    ) -> Iterator[Answer | Failure]:
        plan, whole = self.plan, all(array.dtype.kind == "i" for array in like.values())
        bound = _PRIVATE_BOUND if plan.privacy.epsilon else LARGEST_PRODUCT * self.setup.total_rows
        form = Form(like, WHOLE_NUMBERS if whole else bound, stage.wide)
        for reply in self.backend.ask(plan, requests, form):
            if isinstance(reply, Failure):
                yield reply
            elif reply.sites[1:]:  # a secure sum, whose parts cannot be checked
                sums = {n: a.round() for n, a in reply.arrays.items()} if whole else reply.arrays
                yield Answer(reply.sites, sums)
            else:
                try:
                    arrays = stage.opened(reply.arrays, like)
                    require(not (cause := fault(arrays, like)), str(cause))
                    yield Answer(reply.sites, stage.accept(plan, arrays))
                except InputError as error:
                    yield Failure(reply.sites[0], str(error))
