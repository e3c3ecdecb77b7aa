"""One round: each site sums up its rows' features, and a head is solved from the total."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from textkiln.errors import require
from textkiln.federated.backend import MAX_ROWS
from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.stage import Run, Stage
from textkiln.federated.summary import LARGEST_PRODUCT, SUMMARIZE, Ridge, Summary, solve
from textkiln.federated.weights import Weights


class Summarising(Protocol):
    """What this stage needs of a site."""

    @property
    def plan(self) -> Plan: ...

    def summary(self) -> Summary:
        """With the site's part of the noise, if the plan protects rows."""

    def ridge(self) -> tuple[Ridge, np.ndarray] | None:
        """Solved from the site's rows, with their histogram, if that is faster than from sums."""


class Solving(Protocol):
    """What it needs of the learner."""

    def summary_like(self, plan: Plan) -> Weights: ...

    def ridge_head(self, plan: Plan, ridge: Ridge, histogram: np.ndarray) -> Weights: ...

    def private_head(self, plan: Plan, total: Summary, noises: float) -> Weights: ...


class SummaryStage(Stage):
    name, did = SUMMARIZE, "sent a summary"

    def wanted(self, plan: Plan) -> bool:
        return not (plan.head_steps or plan.starts_at_random)

    def shares(self, plan: Plan) -> Sequence[float]:
        return (1,)

    def answer(self, site: Summarising, request: Message) -> Weights:
        """Under secure aggregation the coordinator cannot cap a site, so the site does."""
        plan, made = site.plan, site.summary().over(site.plan.labels)
        made = replace(made, counts=made.counts.astype(float))
        return _capped(plan, made) if plan.privacy.secure_aggregation else made.arrays

    def accept(self, plan: Plan, arrays: Weights) -> Weights:
        if plan.privacy.epsilon:  # Noise makes anything possible.
            return arrays
        require(_possible(summary := Summary(plan.labels, **arrays)), "its summary is impossible")
        return _capped(plan, summary)

    def run(self, run: Run[Solving]) -> None:
        setup, plan, learner = run.setup, run.plan, run.learner
        if setup.head:
            return
        if plan.protects_rows:
            total = run.total(self, learner.summary_like(plan))
            summary, senders = Summary(plan.labels, **total.arrays), total.sites
            setup.head = learner.private_head(plan, summary, total.noises)
        else:
            (ridge, histogram), senders = self._ridge(run)
            setup.plan = replace(plan, labels=ridge.labels)
            setup.total_rows = round(histogram.sum() or ridge.counts.sum())
            setup.head = learner.ridge_head(setup.plan, ridge, histogram)
        run.record(0 if plan.rounds else 1, senders)

    def _ridge(self, run: Run[Solving]) -> tuple[tuple[Ridge, np.ndarray], list[str]]:
        """Over the labels that some site has rows of."""
        plan, sites = run.plan, run.backend.at_hand(run.plan)
        if len(sites) == 1 and (solved := sites[0].ridge()):
            return solved, run.present
        total = run.total(self, run.learner.summary_like(plan))
        summary = Summary(plan.labels, **total.arrays)
        # Rounding to a secure sum's grid must not give rows to a label that no site has.
        grid = 1e-7 * LARGEST_PRODUCT * run.setup.total_rows
        least = grid if plan.privacy.secure_aggregation else 0
        present = [x for x, rows in zip(plan.labels, summary.counts, strict=True) if rows > least]
        return (solve(summary.over(present)), summary.histogram), total.sites


def _capped(plan: Plan, summary: Summary) -> Weights:
    """Scaled down to the rows that the site counts as."""
    if plan.max_site_rows is None or summary.rows <= plan.max_site_rows:
        return summary.arrays
    share = plan.max_site_rows / summary.rows
    return {name: array * share for name, array in summary.arrays.items()}


def _possible(summary: Summary) -> bool:
    """Features are bounded, so a site cannot weigh more than the rows that it claims."""
    counts, rows = summary.counts, summary.rows
    return bool(
        0 < rows <= MAX_ROWS
        and 0 <= counts.min(initial=0) <= counts.max(initial=0) <= rows
        and (summary.histogram >= 0).all()
        and (np.linalg.norm(summary.sums, axis=1) <= LARGEST_PRODUCT**0.5 * counts).all()
        and np.linalg.norm(summary.products) <= LARGEST_PRODUCT * rows
    )
