"""The rows of all sites together, for a run in which no site tells its own."""

import numpy as np

from textkiln.federated.messages import Message
from textkiln.federated.plan import Plan
from textkiln.federated.site import Site
from textkiln.federated.stage import Run, Stage
from textkiln.federated.weights import Weights


class CountStage(Stage):
    name = "count"

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.privacy.secure_aggregation and not plan.privacy.epsilon)

    def answer(self, site: Site, request: Message) -> Weights:
        return {"rows": np.array(site.plan.weight(site.rows))}

    def run(self, run: Run) -> None:
        if not run.setup.total_rows:
            total = run.total(self, like={"rows": np.array(0)})
            run.setup.total_rows = max(1, int(total.arrays["rows"]))
