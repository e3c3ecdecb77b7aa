"""Scores of a classifier's probabilities against the right labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, product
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


def tally_sets(labels: Sequence[Any], guesses: Sequence[Any], classes: Sequence[Any]) -> np.ndarray:
    """The same for several labels a row, with one more column that counts whole sets."""
    pairs = list(zip(map(set, labels), map(set, guesses), strict=True))
    parts = [[x for own in part for x in own] for part in (labels, guesses)]
    parts.append([x for wanted, given in pairs for x in wanted & given])
    counts = [tally(part, part, classes)[0] for part in parts]
    return np.column_stack([counts, [len(pairs), len(pairs), sum(a == b for a, b in pairs)]])


def score_tally(counts: np.ndarray, sets: bool = False) -> dict[str, float]:
    """Macro-F1 covers every class that has a row or a guess."""
    own = counts[:, :-1] if sets else counts
    rows, guessed, right = own[:, own[:2].any(axis=0)]
    f1 = float(np.mean(2 * right / (rows + guessed))) if len(rows) else 1.0
    if not sets:
        return {"accuracy": float(right.sum() / rows.sum()), "macro_f1": f1}
    micro_f1 = float(2 * right.sum() / (rows + guessed).sum()) if len(rows) else 1.0
    return {"accuracy": float(counts[2, -1] / counts[0, -1]), "macro_f1": f1, "micro_f1": micro_f1}


def score_sites(tallies: Mapping[str, np.ndarray], sets: bool = False) -> dict[str, Any]:
    """Of all the sites' rows together, and of each site's."""
    each = {site: score_tally(c, sets)["accuracy"] for site, c in tallies.items() if c.any()}
    total = np.sum([*tallies.values()], axis=0)
    return score_tally(total, sets) | by_site("accuracy", each) if each else {}


def by_site(score: str, each: Mapping[str, float]) -> dict[str, Any]:
    """Each site counts once in the mean, whatever its rows."""
    worst = (max if score == "loss" else min)(each.values())
    mean = sum(each.values()) / len(each)
    return {f"site_{score}": dict(each), f"mean_site_{score}": mean, f"worst_site_{score}": worst}


def score_round(
    test: Guesses | None, sites: Mapping[str, Guesses], sets: bool = False
) -> dict[str, Any]:
    """A test set's scores take the place of the sites' overall ones."""
    rows = [row for pair in (test or (), *sites.values()) for part in pair for row in part]
    classes = sorted(set(chain.from_iterable(rows) if sets else rows))
    count = tally_sets if sets else tally
    scores = score_sites({site: count(*pair, classes) for site, pair in sites.items()}, sets)
    return scores | score_tally(count(*test, classes), sets) if test else scores


def score_predictions(
    labels: Sequence[Any], guesses: Sequence[Any], confidences: np.ndarray, threshold: float = 0
) -> dict[str, Any]:
    """`threshold` is one more to show the abstentions at."""
    classes, pairs = sorted({*labels, *guesses}), list(zip(labels, guesses, strict=True))
    counts, right = tally(labels, guesses, classes), np.array([a == b for a, b in pairs])
    levels = sorted({0.5, 0.7, 0.9, threshold} - {0})
    return _score_rows(classes, counts, right, confidences, [p for p in pairs if p[0] != p[1]]) | {
        "abstention": [abstention(right, confidences, level) for level in levels]
    }


def score_label_sets(
    labels: Sequence[Sequence[Any]], guesses: Sequence[Sequence[Any]], confidences: np.ndarray
) -> dict[str, Any]:
    """For several labels a row. A row is accurate if its whole set is right.

    A confusion is a label that was missed, with one that was wrongly given in the same row.
    """
    classes = sorted({label for row in (*labels, *guesses) for label in row})
    wanted, given = label_matrix(labels, classes), label_matrix(guesses, classes)
    counts = np.stack([part.sum(axis=0) for part in (wanted, given, wanted & given)])
    pairs = zip(map(set, labels), map(set, guesses), strict=True)
    mistakes = [pair for a, b in pairs for pair in product(a - b, b - a)]
    scores = _score_rows(classes, counts, (wanted == given).all(axis=1), confidences, mistakes)
    micro_f1 = 2 * counts[2].sum() / counts[:2].sum() if classes else 1
    return scores | {"micro_f1": float(micro_f1), "abstention": []}


def label_matrix(rows: Sequence[Sequence[Any]], classes: Sequence[Any]) -> np.ndarray:
    present, numbers = (
        np.zeros((len(rows), len(classes)), bool),
        {c: n for n, c in enumerate(classes)},
    )
    for row, labels in zip(present, rows, strict=True):
        row[[numbers[label] for label in labels if label in numbers]] = True
    return present


def chance_of_all(probabilities: np.ndarray, present: np.ndarray) -> np.ndarray:
    """That a row has just these labels, if each is independent of the others."""
    return np.where(present, probabilities, 1 - probabilities).prod(axis=-1)


def _score_rows(
    classes: list[Any],
    counts: np.ndarray,
    right: np.ndarray,
    confidences: np.ndarray,
    mistakes: list[Any],
) -> dict[str, Any]:
    each = {name: _score_class(*counts[:, n].tolist()) for n, name in enumerate(classes)}
    commonest = sorted((-rows, pair) for pair, rows in Counter(mistakes).items())[:10]
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return {
        "rows": len(right),
        "accuracy": float(right.mean()),
        "macro_f1": float(np.mean([scores["f1"] for scores in each.values()] or 1)),
        "classes": each,
        "confusions": [{"label": a, "predicted": b, "rows": -n} for n, (a, b) in commonest],
        "calibration_error": float(
            np.abs(np.bincount(bins, confidences - right)).sum() / len(right)
        ),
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
