"""Scores of a classifier's probabilities against the right labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_CALIBRATION_BINS = 10


def score_counts(pairs: Mapping[tuple[Any, Any], int], confusions: int = 10) -> dict[str, Any]:
    """Score counts of (right label, predicted label). Macro-F1 covers every label in them."""
    rows: Counter[Any] = Counter()
    predicted: Counter[Any] = Counter()
    for (label, guess), count in pairs.items():
        rows[label] += count
        predicted[guess] += count
    classes = {}
    for label in sorted(rows | predicted):
        right = pairs.get((label, label), 0)
        classes[label] = {
            "rows": rows[label],
            "precision": right / max(predicted[label], 1),
            "recall": right / max(rows[label], 1),
            "f1": 2 * right / (rows[label] + predicted[label]),
        }
    mistakes = sorted((-count, pair) for pair, count in pairs.items() if pair[0] != pair[1])
    return {
        "rows": rows.total(),
        "accuracy": sum(pairs.get((label, label), 0) for label in rows) / rows.total(),
        "macro_f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
        "classes": classes,
        "confusions": [
            {"label": label, "predicted": guess, "rows": -count}
            for count, (label, guess) in mistakes[:confusions]
        ],
    }


def tally(classes: np.ndarray, guesses: np.ndarray, size: int) -> np.ndarray:
    """For each class: its rows, the rows guessed to be in it, and those guessed rightly."""
    parts = (classes, guesses, classes[classes == guesses])
    return np.stack([np.bincount(part, minlength=size) for part in parts])


def score_tally(counts: np.ndarray) -> dict[str, float]:
    rows, guessed, right = counts[:, counts[:2].any(axis=0)]
    f1 = 2 * right / (rows + guessed)
    return {"accuracy": float(right.sum() / rows.sum()), "macro_f1": float(f1.mean())}


def score_predictions(
    labels: Sequence[Any], guesses: Sequence[Any], confidences: np.ndarray
) -> dict[str, Any]:
    right = np.array([label == guess for label, guess in zip(labels, guesses, strict=True)])
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    error = float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))
    return score_counts(Counter(zip(labels, guesses, strict=True))) | {
        "calibration_error": error,
        "abstention": [abstention(right, confidences, level) for level in (0.5, 0.7, 0.9)],
    }


def abstention(right: np.ndarray, confidences: np.ndarray, threshold: float) -> dict[str, Any]:
    answered = confidences >= threshold
    accuracy = float(right[answered].mean()) if answered.any() else None
    return {"threshold": threshold, "answered": float(answered.mean()), "accuracy": accuracy}


def accuracy_interval(right: int, rows: int) -> list[float]:
    """Wilson's, at 95%."""
    from scipy.stats import binomtest  # Slow to import, and predicting does without it.

    return list(map(float, binomtest(right, rows).proportion_ci(method="wilson")))
