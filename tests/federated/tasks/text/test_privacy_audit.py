"""Tell two data sets that differ in one row apart, from all that the coordinator sees.

If that succeeds at rates TP and FP, epsilon is at least log((TP - delta) / FP).
"""

import math

import numpy as np
import pytest
from scipy.stats import binomtest

from textkiln.federated.logistic import HeadRounds
from textkiln.federated.privacy import noise
from textkiln.federated.privacy.directions import unit
from textkiln.federated.settings import Privacy
from textkiln.federated.tasks.text.plan import TextPlan

pytestmark = pytest.mark.usefixtures("seeded_noise")
EPSILON, DELTA, RUNS = 1, 1e-5, 400
LABELS = np.array(["a", "b", "c"])
CLASSES = np.arange(31) % 3
RIGHT = np.eye(3)[CLASSES]
VECTORS = unit(np.eye(3, 6)[CLASSES] + np.random.default_rng(0).normal(0, 0.2, (31, 6)))
VECTORS[-1] = np.eye(6)[1]  # The last row is the secret. It looks like another class, so it shows.


def evidence(plan, present, sites):
    """The log likelihood ratio for the row's presence, with all other rows known."""
    shares = [np.arange(30 + present)[site::sites] for site in range(sites)]
    rounds, state, found = HeadRounds.of(plan, 6), {}, 0

    def summary(rows):
        own = (VECTORS[rows], LABELS[CLASSES[rows]].tolist())
        return plan.summarize([""] * len(rows), *own, sharers=sites).arrays

    def exact_summary(rows):
        own = (VECTORS[rows], LABELS[CLASSES[rows]].tolist())
        return plan.features(6).summarize([""] * len(rows), *own).over(plan.labels).arrays

    for number in range(rounds.rounds if plan.head_steps else 1):
        if plan.head_steps:
            answers = [rounds.answer(number, state, VECTORS[r], RIGHT[r], sites) for r in shares]
            known, secret = (
                rounds.measure(number, state, VECTORS[rows], RIGHT[rows])
                for rows in (slice(30), slice(30, 31))
            )
            weight = {name: rounds.deviation(number, name) ** -2 for name in known}
        else:
            answers = list(map(summary, shares))
            known, secret = exact_summary(np.arange(30)), exact_summary([30])
            weight = {"counts": 0.03, "sums": 0.7 / 0.3**2, "products": 0.27 / 0.3**4}
        total = {name: sum(answer[name] for answer in answers) for name in known}
        for name, change in secret.items():
            found += weight[name] * np.vdot(total[name] - known[name] - change / 2, change)
        if plan.head_steps:
            state = rounds.advance(number, state, total, 1, np.zeros((3, 6)))
    return found


def lower_bound(plan, sites):
    """With Clopper-Pearson intervals at 99.9%."""
    false, true = (
        binomtest(sum(evidence(plan, present, sites) > 0 for _ in range(RUNS)), RUNS)
        for present in (False, True)
    )
    hits, alarms = true.proportion_ci(0.999).low, false.proportion_ci(0.999).high
    return math.log(max(hits - DELTA, 1e-9) / alarms)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 3], ids=["one-round", "head-rounds"])
def test_the_bound_is_under_epsilon_and_over_it_with_a_tenth_of_the_noise(steps, monkeypatch):
    sites = 2  # Each adds only its share of the noise.
    plan = TextPlan(Privacy(EPSILON, DELTA), labels=LABELS.tolist(), head_steps=steps)
    honest, draw = lower_bound(plan, sites), noise.ndtri
    monkeypatch.setattr(noise, "ndtri", lambda chances: draw(chances) / 10)
    assert honest < EPSILON < lower_bound(plan, sites)
