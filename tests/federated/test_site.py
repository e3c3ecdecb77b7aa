"""What leaves a site, shown with a task that is not text."""

import numpy as np
import pytest
from support.federation import Numbers, mlp, sites

from textkiln.federated.factor import unpacked
from textkiln.federated.messages import Message
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.stages.count import CountStage
from textkiln.federated.stages.head_rounds import HeadStage
from textkiln.federated.stages.summary import SummaryStage
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.stages import STAGES
from textkiln.federated.weights import read_weights, travelling

SECURE = Privacy(secure_aggregation=True)


class Careless(CountStage):
    def wanted(self, plan):
        return True


class Greedy(HeadStage):
    def wanted(self, plan):
        return True

    def shares(self, plan):
        return [0.1]


def site(plan, stages=STAGES):
    return Numbers(plan, Policy(), Rows(sites([40])[0]), stages)


@pytest.mark.parametrize(("cap", "counts_as"), [(10, 10), (99, 40), (None, 40)])
def test_a_site_caps_its_own_summary_for_a_secure_sum(cap, counts_as):
    own = site(TextPlan(SECURE, max_site_rows=cap, sharers=2, labels=["a"]))
    own.summary = lambda _: Summary.of([(np.ones((40, 2)), ["a"] * 40)])
    summary = unpacked(own.answer(Message("summarize")))
    np.testing.assert_allclose(np.hstack([a.flat for a in summary.values()]), counts_as, rtol=1e-3)


def test_a_private_update_is_clipped_before_it_is_masked():
    privacy = Privacy(4, clip=0.01, secure_aggregation=True)
    plan = TextPlan(privacy, sharers=2, rounds=Rounds(lr=0.5), task="own", random_head=True)
    start = {"weights": read_weights(travelling(mlp()))}
    request = Message(WeightStage.name, {"seed": 0, "rows": 1, "round": 1}, start)
    change = site(plan).answer(request)
    assert change.pop("").tolist() == [1, 0, 0]  # neither its rows nor its loss
    assert np.sqrt(sum((a**2).sum() for a in change.values())) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("kind", "stages", "cause"),
    [
        *((kind, STAGES, "no part of this run") for kind in ("count", "step", "train", "evaluate")),
        ("count", [Careless()], "does not cover"),
        ("summarize", [SummaryStage(), Greedy()], "spend more than"),
    ],
)
def test_a_private_run_gets_no_answer_that_its_budget_does_not_cover(kind, stages, cause):
    with pytest.raises(Refusal, match=cause):
        site(TextPlan(Privacy(4), labels=["a", "b"]), stages).answer(Message(kind))
