"""Say how good a model is, and choose its threshold, from held-out scores of its training rows."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.rows import Rows
from textkiln.model.model import Model
from textkiln.tasks.base import Task
from textkiln.tasks.scores import accuracy_interval, independent_share, wilson

_WEAKEST = 5
# The best of many thresholds is partly lucky, so the goal must hold so many deviations lower.
_MARGIN = 1.0
_ANSWERS_TO_TRUST = 10


def assess(model: Model, held_out: HeldOut, rows: Rows) -> Model:
    if not len(held_out.rows):
        return model if not model.task.several else replace(model, threshold=0.5)
    everything = model.head.link(held_out.scores), [rows.labels[row] for row in held_out.rows]
    probabilities = everything[0][held_out.current]
    labels = list(compress(everything[1], held_out.current))
    groups = rows.splitter.groups[held_out.rows[held_out.current]]
    estimate: dict[str, Any] = {}
    if wanted := model.recipe.precision:
        confidences, right = _offers(model.task, probabilities, labels)
        worth = independent_share(right, groups[model.task.offers(probabilities).nonzero()[0]])
        threshold, reached = threshold_for(confidences, right, wanted, worth)
        require(
            reached >= wanted,
            f"No threshold reaches a precision of {wanted:.1%} on held-out rows, so no model was "
            f"made. They show at most {np.floor(1000 * reached) / 1000:.1%}. "
            "Lower `precision=`, or label more rows.",
        )
        model = replace(model, threshold=threshold)
        estimate = {
            "threshold": model.threshold,
            "precision": float(right[confidences >= model.threshold].mean()),
            "answered": float((probabilities.max(axis=1) >= model.threshold).mean()),
        }
    elif model.task.several:
        model = replace(model, threshold=_best_f1(*_offers(model.task, *everything)))
    found = model.score(probabilities, labels)
    right = (model.likeliest(probabilities) == model.task.matrix(labels)).all(axis=1)
    evidence = len(labels) * independent_share(right, groups)
    low, high = accuracy_interval(found["accuracy"] * evidence, evidence)
    detail = model.score(*everything)  # Single classes need every row that there is.
    classes = sorted(detail["classes"].items(), key=lambda item: item[1]["f1"])
    classes = [(name, own) for name, own in classes if own["rows"] and own["f1"] < 1]
    estimate |= {name: found[name] for name in (*model.task.measures, "rows")}
    # The final encoder has learnt from more rows than the trials did, so it may be better.
    estimate["interval"] = [low, min(high + held_out.gain / 2, 1.0)]
    estimate["weakest"] = [{"label": name, **own} for name, own in classes[:_WEAKEST]]
    return model.noting({"estimate": estimate | {"confusions": detail["confusions"][:_WEAKEST]}})


def _offers(
    task: Task, probabilities: np.ndarray, labels: list[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The confidence of each label that the model could give, and whether it would be right."""
    offers = task.offers(probabilities)
    return probabilities[offers], task.matrix(labels)[offers]


def _ranked(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each threshold from the highest down, with the right answers and all answers at it."""
    order = np.argsort(-confidences, kind="stable")
    last = np.flatnonzero(np.diff(confidences[order], append=-1))
    return confidences[order[last]], np.cumsum(right[order])[last], last + 1


def _best_f1(confidences: np.ndarray, right: np.ndarray) -> float:
    thresholds, hits, answers = _ranked(confidences, right)
    # Few rows can put the best F1 anywhere; for honest probabilities it is at most a half.
    return float(np.clip(thresholds[np.argmax(hits / (answers + hits[-1]))], 0.2, 0.5))


def threshold_for(
    confidences: np.ndarray, right: np.ndarray, precision: float, worth: float = 1.0
) -> tuple[float, float]:
    """The lowest that reaches `precision`, or else the best; and the most that any reaches.

    Each answer is `worth` so much as evidence.
    """
    thresholds, hits, answers = _ranked(confidences, right)
    reached = wilson(worth * hits, worth * answers, -_MARGIN)
    reached[answers < min(_ANSWERS_TO_TRUST, len(right))] = 0
    lowest = np.flatnonzero(reached >= min(precision, reached.max()))[-1]
    return float(thresholds[lowest]), float(reached.max())
