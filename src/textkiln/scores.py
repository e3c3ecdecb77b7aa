"""Scores of a classifier's probabilities against the right labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_CALIBRATION_BINS = 10

Guesses = tuple[Sequence[Any], Sequence[Any]]  # the right labels, and the predicted ones


def tally(labels: Sequence[Any], guesses: Sequence[Any], classes: Sequence[Any]) -> np.ndarray:
    """For each class, and last for any other label: its rows, its guesses, and the right ones."""
    numbers = {name: number for number, name in enumerate(classes)}
    right, guessed = (
        np.array([numbers.get(name, len(numbers)) for name in part], int)
        for part in (labels, guesses)
    )
    parts = (right, guessed, right[right == guessed])
    return np.stack([np.bincount(part, minlength=len(numbers) + 1) for part in parts])


def score_tally(counts: np.ndarray) -> dict[str, float]:
    """Macro-F1 covers every class that has a row or a guess."""
    rows, guessed, right = counts[:, counts[:2].any(axis=0)]
    f1 = 2 * right / (rows + guessed)
    return {"accuracy": float(right.sum() / rows.sum()), "macro_f1": float(f1.mean())}


def score_sites(tallies: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Of all the sites' rows together, and of each site's."""
    each = {site: score_tally(c)["accuracy"] for site, c in tallies.items() if c.any()}
    return (
        score_tally(np.sum([*tallies.values()], axis=0)) | {"site_accuracy": each} if each else {}
    )


def score_round(test: Guesses | None, sites: Mapping[str, Guesses]) -> dict[str, Any]:
    """A test set's scores take the place of the sites' overall ones."""
    classes = sorted({x for pair in (test or (), *sites.values()) for part in pair for x in part})
    scores = score_sites({site: tally(*pair, classes) for site, pair in sites.items()})
    return scores | score_tally(tally(*test, classes)) if test else scores


def score_predictions(
    labels: Sequence[Any], guesses: Sequence[Any], confidences: np.ndarray
) -> dict[str, Any]:
    classes, pairs = sorted({*labels, *guesses}), list(zip(labels, guesses, strict=True))
    counts, right = tally(labels, guesses, classes), np.array([a == b for a, b in pairs])
    mistakes = sorted((-rows, pair) for pair, rows in Counter(pairs).items() if pair[0] != pair[1])
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return {
        "rows": len(labels),
        **score_tally(counts),
        "classes": {name: _score_class(*counts[:, n].tolist()) for n, name in enumerate(classes)},
        "confusions": [{"label": a, "predicted": b, "rows": -n} for n, (a, b) in mistakes[:10]],
        "calibration_error": float(
            np.abs(np.bincount(bins, confidences - right)).sum() / len(right)
        ),
        "abstention": [abstention(right, confidences, level) for level in (0.5, 0.7, 0.9)],
    }


def _score_class(rows: int, guessed: int, right: int) -> dict[str, float]:
    shares = {"precision": right / max(guessed, 1), "recall": right / max(rows, 1)}
    return {"rows": rows, **shares, "f1": 2 * right / (rows + guessed)}


def abstention(right: np.ndarray, confidences: np.ndarray, threshold: float) -> dict[str, Any]:
    answered = confidences >= threshold
    accuracy = float(right[answered].mean()) if answered.any() else None
    return {"threshold": threshold, "answered": float(answered.mean()), "accuracy": accuracy}


def accuracy_interval(right: int, rows: int) -> list[float]:
    """Wilson's, at 95%."""
    from scipy.stats import binomtest  # Slow to import, and predicting does without it.

    return list(map(float, binomtest(right, rows).proportion_ci(method="wilson")))
