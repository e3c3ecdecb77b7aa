"""One round: each site sums up its rows' features, and a head is solved from the total."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from textkiln.errors import require
from textkiln.federated.backend import MAX_ROWS
from textkiln.federated.factor import packed, unpacked
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan, Setup
from textkiln.federated.stage import Run, Stage
from textkiln.federated.summary import LARGEST_PRODUCT, SUMMARIZE, Summary
from textkiln.federated.weights import Weights


class Summarising(Protocol):
    """What this stage needs of a site."""

    @property
    def plan(self) -> Plan: ...

    def summary(self, request: Message) -> Summary:
        """With the site's part of the noise, if the plan protects rows."""


class Solving(Protocol):
    """What it needs of the learner."""

    def summary_like(self, plan: Plan) -> Weights: ...

    def learnt_labels(self, plan: Plan, present: list[str]) -> list[str]:
        """From those that some site has rows of."""

    def ridge_head(self, setup: Setup, total: Summary) -> Weights: ...

    def private_head(self, plan: Plan, total: Summary, noises: float) -> Weights: ...


class Summing(Stage):
    """A stage whose answer is a summary, as `sent` gives it."""

    did = "sent a summary"

    def opened(self, arrays: Weights, like: Weights | None = None) -> Weights:
        return unpacked(arrays, like["sums"].shape[1] if like and "sums" in like else None)

    def accept(self, plan: Plan, arrays: Weights) -> Weights:
        if plan.privacy.epsilon:  # Noise makes anything possible.
            return arrays
        require(_possible(summary := Summary(plan.labels, **arrays)), "its summary is impossible")
        return _capped(plan, summary).arrays


class SummaryStage(Summing):
    name = SUMMARIZE

    def wanted(self, plan: Plan) -> bool:
        return not (plan.head_steps or plan.starts_at_random)

    def shares(self, plan: Plan) -> Sequence[float]:
        return (1,)

    def answer(self, site: Summarising, request: Message) -> Weights:
        return sent(site.plan, site.summary(request))

    def run(self, run: Run[Solving]) -> None:
        setup, plan, learner = run.setup, run.plan, run.learner
        if setup.head:
            return
        total = run.total(self, learner.summary_like(plan))
        summary = Summary(plan.labels, **total.arrays)
        if plan.protects_rows:
            setup.head = learner.private_head(plan, summary, total.noises)
        else:
            # Rounding to a secure sum's grid must not give rows to a label that no site has.
            grid = 1e-7 * LARGEST_PRODUCT * setup.total_rows
            counts = zip(plan.labels, summary.counts, strict=True)
            least = grid if plan.privacy.secure_aggregation else 0
            labels = learner.learnt_labels(plan, [label for label, rows in counts if rows > least])
            setup.plan, setup.total_rows = replace(plan, labels=labels), round(summary.rows)
            setup.head = learner.ridge_head(setup, summary.over(labels))
        run.record(0 if plan.rounds else 1, total.sites)


def sent(plan: Plan, summary: Summary) -> Weights:
    """Under secure aggregation the coordinator cannot cap a site, so the site does."""
    summary = summary.over(plan.labels)
    summary = replace(summary, counts=summary.counts.astype(float))
    if plan.protects_rows:
        return summary.arrays
    return packed(_capped(plan, summary) if plan.privacy.secure_aggregation else summary)


def _capped(plan: Plan, summary: Summary) -> Summary:
    """Scaled down to the rows that the site counts as."""
    if plan.max_site_rows is None or summary.rows <= plan.max_site_rows:
        return summary
    share = plan.max_site_rows / summary.rows
    return Summary(summary.labels, **{name: own * share for name, own in summary.arrays.items()})


def _possible(summary: Summary) -> bool:
    """Features are bounded, so a site cannot weigh more than the rows that it claims."""
    counts, rows = summary.counts, summary.rows
    further = np.append(summary.losses, summary.repeats)
    return bool(
        0 < rows <= MAX_ROWS
        and 0 <= counts.min(initial=0) <= counts.max(initial=0) <= rows
        and (summary.histogram >= 0).all()
        and 0 <= further.min(initial=0) <= further.max(initial=0) <= 1.001 * rows
        and (np.linalg.norm(summary.sums, axis=1) <= LARGEST_PRODUCT**0.5 * counts).all()
        and np.linalg.norm(summary.products) <= LARGEST_PRODUCT * rows
    )
