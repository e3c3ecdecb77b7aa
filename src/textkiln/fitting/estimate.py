"""Say how good a model is, and choose its threshold, from held-out scores of its training rows."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from textkiln._support.progress import log
from textkiln.model.model import Model
from textkiln.scores import accuracy_interval, label_matrix

_WEAKEST = 5
_ANSWERS_TO_TRUST = 10


def assess(
    model: Model, scores: np.ndarray, labels: list[Any], current: np.ndarray, gain: float
) -> Model:
    """`current` marks the scores that show the encoder as it now is; the rest are of it frozen.

    `gain` is what fine-tuning on half the rows added to the accuracy.
    """
    everything = model.head.calibrated(scores), labels
    probabilities, labels = everything[0][current], list(compress(labels, current))
    wanted = model.recipe.precision
    estimate: dict[str, Any] = {}
    if model.recipe.multi_label and not wanted:
        model = replace(model, threshold=threshold_for(*_answers(model, *everything), None))
    if wanted:
        confidences, right = _answers(model, probabilities, labels)
        model = replace(model, threshold=threshold_for(confidences, right, wanted))
        kept = confidences >= model.threshold
        answered = kept.reshape(len(labels), -1).any(axis=1).mean()
        estimate = {
            "threshold": model.threshold,
            "precision": float(right[kept].mean()),
            "answered": float(answered),
        }
    found = model.score(probabilities, labels)
    low, high = accuracy_interval(round(found["accuracy"] * len(labels)), len(labels))
    detail = model.score(*everything)  # Single classes need every row that there is.
    classes = sorted(detail["classes"].items(), key=lambda item: item[1]["f1"])
    estimate |= {
        name: found[name] for name in ("accuracy", "macro_f1", "micro_f1", "rows") if name in found
    }
    # The final encoder has learnt from both halves, so it may be better than either.
    estimate["interval"] = [low, min(high + gain / 2, 1.0)]
    estimate["weakest"] = [{"label": n, **c} for n, c in classes[:_WEAKEST] if c["f1"] < 1]
    return model.noting({"estimate": estimate | {"confusions": detail["confusions"][:_WEAKEST]}})


def _answers(
    model: Model, probabilities: np.ndarray, labels: list[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The confidence of each answer that the model could give, and whether it would be right."""
    if model.recipe.multi_label:
        return probabilities.ravel(), label_matrix(labels, model.labels).ravel()
    pairs = zip(model.decide(probabilities, 0), labels, strict=True)
    return probabilities.max(axis=1), np.array([guess == label for guess, label in pairs])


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
