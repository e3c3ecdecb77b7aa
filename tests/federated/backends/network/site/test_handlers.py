"""What leaves a site, shown with a task that is not text."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support.federation import mlp, sites

from textkiln.federated.backends.network.messages import request
from textkiln.federated.backends.network.site.handlers import Handlers
from textkiln.federated.plan import Plan
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.site import SiteTrainer
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.federated.weights import read_weights, travelling


@dataclass
class Points(Handlers):
    plan: Plan
    rows: int = 40
    about = evaluate = save = None

    def make_summary(self):
        return Summary.of([(np.ones((self.rows, 2)), ["a"] * self.rows)])

    def trainer(self, request):
        task = ModuleTask(mlp(), sites={"": Rows(sites([self.rows])[0])})
        return SiteTrainer(task, self.plan.rounds, torch.device("cpu"))


@pytest.mark.parametrize(("cap", "counts_as"), [(10, 10), (99, 40), (None, 40)])
def test_a_site_caps_its_own_summary_for_a_secure_sum(cap, counts_as):
    plan = Plan(Privacy(secure_aggregation=True), max_site_rows=cap)
    summary = Points(plan).summarize(request(plan, "summarize"))
    assert {value for array in summary.values() for value in array.flat} == {counts_as}


def test_a_private_update_is_clipped_before_it_is_masked():
    plan = Plan(Privacy(4, clip=0.01, secure_aggregation=True), rounds=Rounds(lr=0.5))
    start = {"weights": read_weights(travelling(mlp()))}
    change = Points(plan).train(request(plan, "train", start, seed=0, rows=1))
    assert change.pop("").tolist() == [1, 0, 0]  # neither its rows nor its loss
    assert np.sqrt(sum((a**2).sum() for a in change.values())) == pytest.approx(0.01)
