"""The text classifier's stages, and the one that is its own: scoring on held-out rows."""

from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.federated.backend import MAX_ROWS
from textkiln.federated.messages import Message, Record
from textkiln.federated.plan import Plan
from textkiln.federated.stage import Run, Stage
from textkiln.federated.stages.count import CountStage
from textkiln.federated.stages.head_rounds import HeadStage
from textkiln.federated.stages.summary import SummaryStage
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.weights import Weights
from textkiln.tasks.scores import score_sites, score_tally, tally


class ScoreStage(Stage):
    name = "evaluate"

    def wanted(self, plan: Plan) -> bool:
        return bool(plan.validation)

    def answer(self, site: Any, request: Message) -> Weights:
        (texts, labels), task = site.held, site.plan.label_task
        counts = tally(task, labels, site.model(request).predict(texts))
        if labels:
            accuracy = score_tally(task, counts)["accuracy"]
            log.info("Accuracy on %s held out: %.1f%%.", count(len(labels), "row"), 100 * accuracy)
        return {"tally": counts}

    def scores(self, run: Run) -> Record:
        task = run.plan.label_task
        answers = run.counts(self, like={"tally": tally(task, [], [])})
        tallies = {site: own["tally"] for site, own in answers.items() if _sound(own["tally"])}
        return score_tally(task, tallies[""]) if "" in tallies else score_sites(task, tallies)


def _sound(counts: np.ndarray) -> bool:
    in_range = counts.min() >= 0 and counts.max() <= MAX_ROWS
    return bool(in_range and counts[0].any() and (counts[2] <= counts[:2].min(axis=0)).all())


STAGES = [CountStage(), SummaryStage(), HeadStage(), WeightStage(), ScoreStage()]
