"""Say how good a model is, and choose its threshold, from held-out scores of its training rows."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from textkiln._support.progress import log
from textkiln.fitting.held_out import HeldOut
from textkiln.model.model import Model
from textkiln.tasks.base import Task
from textkiln.tasks.scores import accuracy_interval

_WEAKEST = 5
_ANSWERS_TO_TRUST = 10


def assess(model: Model, held_out: HeldOut, all_labels: list[Any]) -> Model:
    everything = model.head.link(held_out.scores), [all_labels[row] for row in held_out.rows]
    probabilities = everything[0][held_out.current]
    labels = list(compress(everything[1], held_out.current))
    estimate: dict[str, Any] = {}
    if wanted := model.recipe.precision:
        confidences, right = _offers(model.task, probabilities, labels)
        model = replace(model, threshold=threshold_for(confidences, right, wanted))
        estimate = {
            "threshold": model.threshold,
            "precision": float(right[confidences >= model.threshold].mean()),
            "answered": float((probabilities.max(axis=1) >= model.threshold).mean()),
        }
    elif model.task.several:
        model = replace(model, threshold=threshold_for(*_offers(model.task, *everything), None))
    found = model.score(probabilities, labels)
    low, high = accuracy_interval(round(found["accuracy"] * len(labels)), len(labels))
    detail = model.score(*everything)  # Single classes need every row that there is.
    classes = sorted(detail["classes"].items(), key=lambda item: item[1]["f1"])
    estimate |= {name: found[name] for name in (*model.task.measures, "rows")}
    # The final encoder has learnt from both halves, so it may be better than either.
    estimate["interval"] = [low, min(high + held_out.gain / 2, 1.0)]
    estimate["weakest"] = [{"label": n, **c} for n, c in classes[:_WEAKEST] if c["f1"] < 1]
    return model.noting({"estimate": estimate | {"confusions": detail["confusions"][:_WEAKEST]}})


def _offers(
    task: Task, probabilities: np.ndarray, labels: list[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The confidence of each label that the model could give, and whether it would be right."""
    offers = task.offers(probabilities)
    return probabilities[offers], task.matrix(labels)[offers]


def threshold_for(confidences: np.ndarray, right: np.ndarray, precision: float | None) -> float:
    """The lowest that reaches `precision`, or without one the threshold with the best F1."""
    order = np.argsort(-confidences, kind="stable")
    hits, answers = np.cumsum(right[order]), np.arange(1, len(order) + 1)
    if precision is None:
        # Few rows can put the best F1 anywhere; for honest probabilities it is at most a half.
        return float(np.clip(confidences[order[np.argmax(hits / (answers + hits[-1]))]], 0.2, 0.5))
    reached = np.where(answers >= min(_ANSWERS_TO_TRUST, len(order)), hits / answers, -1)
    if reached.max() < precision:
        message = (
            "No threshold reaches a precision of %.1f%% on held-out rows. Using the best, %.1f%%."
        )
        log.warning(message, 100 * precision, 100 * reached.max())
    return float(confidences[order[np.flatnonzero(reached >= min(precision, reached.max()))[-1]]])
