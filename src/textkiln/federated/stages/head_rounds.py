"""A linear head on fixed vectors, in a few rounds of sums. `logistic` has the arithmetic."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from textkiln._support.progress import log, progress
from textkiln.federated.logistic import HeadRounds, schedule
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.stage import Run, Stage
from textkiln.federated.weights import Weights


class Anchored(Protocol):
    """What this stage needs of the learner. Of a site it needs `vectors` and `targets`."""

    def anchors(self, plan: Plan) -> np.ndarray:
        """A public guess at each class's mean vector, or zeros."""


class HeadStage(Stage):
    name, by_file = "step", False

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.head_steps)

    def shares(self, plan: Plan) -> Sequence[float]:
        return [(1 - plan.choice_share) * sum(own.values()) for own in schedule(plan.head_steps)]

    def answer(self, site: Any, request: Message) -> Weights:
        rounds = HeadRounds.of(site.plan, site.vectors.shape[1])
        number, state = request.fields["round"], request.parts["state"]
        return rounds.answer(number, state, site.vectors, site.targets, site.sharers)

    def run(self, run: Run[Anchored]) -> None:
        setup, anchors = run.setup, run.learner.anchors(run.plan)
        rounds = HeadRounds.of(run.plan, anchors.shape[1])
        if done := len(setup.history):
            log.info("Resuming after round %d.", done)
        with progress(run.backend.title, rounds.rounds, done) as advance:
            for number in range(done, rounds.rounds):
                request = Message(self.name, {"round": number}, {"state": setup.head})
                total = run.total(self, rounds.answer_like(number), request)
                setup.head = rounds.advance(number, setup.head, total.arrays, total.noises, anchors)
                run.record(number + 1, total.sites, scored=number + 1 == rounds.rounds)
                advance()
