"""A module's stages, and the one that is its own: scoring on the sites' held-out rows."""

from operator import eq
from typing import Any

import numpy as np

from textkiln.federated.messages import Message, Record
from textkiln.federated.plan import Plan
from textkiln.federated.stage import Run, Stage
from textkiln.federated.stages.count import CountStage
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.tasks.modules.scoring import score
from textkiln.federated.weights import Weights
from textkiln.tasks.scores import by_site

_LOSS_UNIT = 1e-3  # Sums of losses travel as whole numbers, which a secure sum keeps exact.


class ScoreStage(Stage):
    name, wide = "evaluate", True

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.validation)

    def answer(self, site: Any, request: Message) -> Weights:
        """The rows judged by their class, the right ones, the other rows, and their summed loss."""
        counts = np.zeros(4, np.int64)
        if site.held:
            found = score(site.task(None), site.model(request), site.held)
            if found.guesses:
                counts[:2] = found.rows, sum(map(eq, *found.guesses))
            elif np.isfinite(total := found.rows * found.loss / _LOSS_UNIT):
                counts[2:] = found.rows, np.clip(round(total), -(2**62), 2**62)
        return {"scores": counts}

    def scores(self, run: Run) -> Record:
        answers = run.counts(self, {"scores": np.empty(4, np.int64)})
        counts = {site: arrays["scores"].astype(float) for site, arrays in answers.items()}
        judged = {site: c[:2] for site, c in counts.items() if 0 <= c[1] <= c[0] > 0}
        others = {site: c[2:] * (1, _LOSS_UNIT) for site, c in counts.items() if c[2] > 0}
        if not (found := judged or others):
            return {}
        rows, total = np.sum(list(found.values()), axis=0)
        record = {"accuracy" if judged else "test_loss": float(total / rows)}
        each = {site: float(own[1] / own[0]) for site, own in found.items() if site}
        return record | (by_site("accuracy" if judged else "loss", each) if each else {})


STAGES = (CountStage(), WeightStage(), ScoreStage())
