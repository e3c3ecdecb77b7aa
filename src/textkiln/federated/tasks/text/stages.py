"""The text classifier's stages, and its own two: a head after fine-tuning, and scoring."""

from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.federated.backend import MAX_ROWS
from textkiln.federated.messages import Message, Record
from textkiln.federated.stage import Run, Stage
from textkiln.federated.stages.choice import ChoiceStage
from textkiln.federated.stages.count import CountStage
from textkiln.federated.stages.head_rounds import HeadStage
from textkiln.federated.stages.summary import SummaryStage, Summing, sent
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text.classifier import TUNED, is_solved_again
from textkiln.federated.tasks.text.summaries import VERSION
from textkiln.federated.weights import Weights
from textkiln.tasks.base import Task
from textkiln.tasks.scores import accuracy_interval, score_sites, score_tally, tally

# On validation rows, leaving rows out at their own sites missed the errors by up to this share.
_ROUGHNESS = 0.2


class TunedStage(Summing):
    """The head is solved again, on the encoder that the rounds have made."""

    name, by_file = "summarize again", False

    def wanted(self, plan: Any) -> bool:
        return bool(plan.rounds and not plan.starts_at_random and plan.summary_version == VERSION)

    def answer(self, site: Any, request: Message) -> Weights:
        return sent(site.plan, site.summary(request))

    def run(self, run: Run) -> None:
        setup, plan = run.setup, run.plan
        if not is_solved_again(plan, first := setup.head):
            request = Message(self.name, {}, setup.parts)
            total = run.total(self, run.learner.summary_like(plan), request)
            if len(total.sites) < len(setup.history[0]["sites"]):
                log.warning("The head stays as it was, since a new one would lack a site's rows.")
                return
            head = run.learner.ridge_head(setup, Summary(plan.labels, **total.arrays))
            # The encoder has now learnt every row, so none can say how sure the head should be.
            head |= {"typical": first["typical"], "temperature": first["temperature"]}
            head["round"] = np.array(plan.rounds.rounds)
            setup.head = first | {TUNED + name: array for name, array in head.items()}
            run.backend.keep(setup)
        last = setup.rounds[-1]
        last |= {"with_first_head": last.get("accuracy")} | run.scores()
        last |= {name: last.get(name, 0) + more for name, more in run.backend.traffic().items()}


class ScoreStage(Stage):
    name, by_file = "evaluate", False

    def wanted(self, plan: Any) -> bool:
        return bool(plan.validation or plan.leaves_rows_out)

    def answer(self, site: Any, request: Message) -> Weights:
        model, plan = site.model(request), site.plan
        unseen = site.left_out(model, request) if plan.leaves_rows_out else None
        if not plan.validation:
            return {"tally": tally(model.task, *unseen)}  # type: ignore[misc]
        texts, labels = site.held
        counts = tally(model.task, labels, model.predict(texts))
        if labels:
            accuracy = score_tally(model.task, counts)["accuracy"]
            log.info("Accuracy on %s held out: %.1f%%.", count(len(labels), "row"), 100 * accuracy)
        return {"tally": counts}

    def scores(self, run: Run) -> Record:
        task = run.plan.model_task
        answers = run.counts(self, like={"tally": tally(task, [], [])})
        tallies = {site: own["tally"] for site, own in answers.items() if _sound(own["tally"])}
        if not tallies:
            return {}
        total, roughness = (
            np.sum([*tallies.values()], axis=0),
            _ROUGHNESS * (not run.plan.validation),
        )
        found = score_tally(task, total) if "" in tallies else score_sites(task, tallies)
        return found | {"estimate": estimate(task, total, roughness)}


def estimate(task: Task, counts: np.ndarray, roughness: float = 0) -> Record:
    """From a `tally`, whose errors may be too many or too few by that share."""
    rows, _, right = counts[:, -1].tolist()
    low, high = (
        accuracy_interval(max(right + side * roughness * min(rows - right, right), 0), rows)[end]
        for end, side in enumerate((-1, 1))
    )
    return score_tally(task, counts) | {"rows": round(rows), "interval": [low, high]}


def _sound(counts: np.ndarray) -> bool:
    in_range = counts.min() >= 0 and counts.max() <= MAX_ROWS
    return bool(in_range and counts[0].any() and (counts[2] <= counts[:2].min(axis=0)).all())


STAGES = [
    *(CountStage(), ChoiceStage(), SummaryStage(), HeadStage()),
    *(WeightStage(), TunedStage(), ScoreStage()),
]
