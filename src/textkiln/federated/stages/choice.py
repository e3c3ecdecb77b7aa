"""Choose among the plan's candidates, from a small summary of the vectors that each gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from textkiln._support.progress import log
from textkiln.federated.factor import Factor
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.privacy import separation
from textkiln.federated.ridge import best_fit
from textkiln.federated.stage import Run
from textkiln.federated.stages.summary import Summing, sent
from textkiln.federated.summary import CONSTANT, Summary
from textkiln.federated.weights import Weights

_PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10)
# A smaller gain is a tie, which goes to the earlier. The more are tried, the more luck there is.
_GAIN_OF_THE_SECOND, _GAIN = 0.005, 0.02


class Choosing(Protocol):
    """What this stage needs of the learner. Of a site it needs `opening`."""

    def widths(self, plan: Plan) -> list[int]: ...

    def titles(self, plan: Plan) -> list[str]: ...


class ChoiceStage(Summing):
    name = "choose"

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.candidates[1:])

    def shares(self, plan: Plan) -> Sequence[float]:
        return [plan.choice_share / len(plan.candidates)] * len(plan.candidates)

    def answer(self, site: Any, request: Message) -> Weights:
        plan, (vectors, labels, repeats) = site.plan, site.opening(request.fields["round"])
        if plan.protects_rows:
            noise = separation.deviation(plan, 1 / site.sharers)
            return {"noisy": separation.noisy_sums(vectors, site.targets, noise)}
        features = np.pad(vectors, ((0, 0), (0, 1)), constant_values=CONSTANT)
        rows, repeats = np.array([[len(vectors)], [repeats]], float)
        return sent(
            plan, replace(Summary.of([(features, labels)]), histogram=rows, repeats=repeats)
        )

    def run(self, run: Run[Choosing]) -> None:
        plan, titles = run.plan, run.learner.titles(run.plan)
        if plan.choice is not None:
            return
        totals = [
            run.total(self, _like(plan, width + 1), Message(self.name, {"round": number}))
            for number, width in enumerate(run.learner.widths(plan))
        ]
        if plan.protects_rows:
            noise = separation.deviation(plan, max(own.noises for own in totals))
            choice = separation.best([own.arrays["noisy"] for own in totals], noise)
        else:
            errors, choice = [_error(Summary(plan.labels, **own.arrays)) for own in totals], 0
            log.info("Cross-validated error from the sites' sums, lower being better:")
            for number, error in enumerate(errors):
                log.info("  %.3f  %s", error, titles[number])
                gain = _GAIN if number > 1 else _GAIN_OF_THE_SECOND
                choice = number if error < (1 - gain) * errors[choice] else choice
        log.info("The sums choose %s.", titles[choice])
        run.setup.plan = replace(plan, choice=choice)
        run.backend.keep(run.setup)


def _like(plan: Plan, width: int) -> Weights:
    if plan.protects_rows:
        return {"noisy": np.empty((len(plan.labels), width), np.float32)}
    return Summary.like(len(plan.labels), width, histogram=1, repeats=1)


def _error(summary: Summary) -> float:
    """Of a linear head, on vectors that are centred and brought to one spread."""
    factor = Factor.of(summary)
    vectors, ones = np.hsplit(factor.features.astype(float), [-1])
    ones = ones / CONSTANT
    vectors = vectors - ones @ (ones.T @ vectors) / summary.rows
    spread = max(np.square(vectors).sum() / summary.rows, 1e-6)
    kernel = vectors @ vectors.T / spread + ones @ ones.T
    return best_fit(kernel, factor.targets, summary, _PENALTIES).error
