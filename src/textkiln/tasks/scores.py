"""The one scorer: a task's answers against the right ones. A row is accurate if all of it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

import numpy as np

from textkiln.tasks.base import Task

_CALIBRATION_BINS, _CONFUSIONS = 10, 10
_NORMAL_95 = 1.959963984540054

Guesses = tuple[Sequence[Any], Sequence[Any]]  # the right answers, and the predicted ones


def tally(task: Task, answers: Sequence[Any], guesses: Sequence[Any]) -> np.ndarray:
    """Counts that sites can add up: of the rows, of the guesses, and of the right guesses.

    There is a column for each label, then one for any other, and last one for whole rows.
    """
    columns = {label: column for column, label in enumerate(task.labels)}
    counts = np.zeros((3, len(columns) + 2), np.int64)
    hashable = (map(tuple, own) if task.several else own for own in (answers, guesses))
    for pair, rows in Counter(zip(*hashable, strict=True)).items():
        wanted, given = (set(task.listed(answer)) for answer in pair)
        for own, labels in zip(counts, (wanted, given, wanted & given), strict=True):
            for label in labels:
                own[columns.get(label, -2)] += rows
        counts[:, -1] += rows, rows, rows * (wanted == given)
    return counts


def score_tally(task: Task, counts: np.ndarray) -> dict[str, float]:
    """Macro-F1 covers every class that has a row or a guess."""
    rows, guessed, right = counts[:, :-1][:, counts[:2, :-1].any(axis=0)]
    found = {
        "accuracy": counts[2, -1] / counts[0, -1],
        "macro_f1": np.mean(2 * right / (rows + guessed)) if len(rows) else 1,
        "micro_f1": 2 * right.sum() / (rows + guessed).sum() if len(rows) else 1,
    }
    return {name: float(found[name]) for name in task.measures}


def score_sites(task: Task, tallies: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Of all the sites' rows together, and of each site's."""
    each = {site: score_tally(task, c)["accuracy"] for site, c in tallies.items() if c.any()}
    total = np.sum([*tallies.values()], axis=0)
    return score_tally(task, total) | by_site("accuracy", each) if each else {}


def by_site(score: str, each: Mapping[str, float]) -> dict[str, Any]:
    """Each site counts once in the mean, whatever its rows."""
    worst = (max if score == "loss" else min)(each.values())
    mean = sum(each.values()) / len(each)
    return {f"site_{score}": dict(each), f"mean_site_{score}": mean, f"worst_site_{score}": worst}


def score_round(task: Task, test: Guesses | None, sites: Mapping[str, Guesses]) -> dict[str, Any]:
    """A test set's scores take the place of the sites' overall ones."""
    task = task.over(row for pair in (test or (), *sites.values()) for own in pair for row in own)
    scores = score_sites(task, {site: tally(task, *pair) for site, pair in sites.items()})
    return scores | score_tally(task, tally(task, *test)) if test else scores


def score_answers(
    task: Task,
    answers: Sequence[Any],
    guesses: Sequence[Any],
    confidences: np.ndarray,
    threshold: float = 0,
) -> dict[str, Any]:
    """In detail. `threshold` is one more to show the abstentions at."""
    task = replace(task, labels=[]).over(chain(answers, guesses))
    counts, pairs = tally(task, answers, guesses), list(zip(answers, guesses, strict=True))
    right = np.array([set(task.listed(a)) == set(task.listed(b)) for a, b in pairs])
    mistakes = Counter(mistake for pair in pairs for mistake in confusions(task, *pair))
    commonest = sorted((-rows, pair) for pair, rows in mistakes.items())[:_CONFUSIONS]
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gap = np.abs(np.bincount(bins, confidences - right)).sum()
    each = zip(task.labels, counts.T.tolist(), strict=False)
    levels = [] if task.several else sorted({0.5, 0.7, 0.9, threshold} - {0})
    return {
        "rows": len(right),
        **score_tally(task, counts),
        "classes": {label: _score_class(*own) for label, own in each},
        "confusions": [{"label": a, "predicted": b, "rows": -n} for n, (a, b) in commonest],
        "calibration_error": float(gap / len(right)),
        "abstention": [abstention(right, confidences, level) for level in levels],
    }


def confusions(task: Task, answer: Any, guess: Any) -> list[tuple[Any, Any]]:
    """Each label that a row missed, with each that it was wrongly given."""
    wanted, given = set(task.listed(answer)), set(task.listed(guess))
    return list(product(wanted - given, given - wanted))


def _score_class(rows: int, guessed: int, right: int) -> dict[str, float]:
    shares = {"precision": right / max(guessed, 1), "recall": right / max(rows, 1)}
    return {"rows": rows, **shares, "f1": 2 * right / (rows + guessed)}


def abstention(right: np.ndarray, confidences: np.ndarray, threshold: float) -> dict[str, Any]:
    answered = confidences >= threshold
    accuracy = float(right[answered].mean()) if answered.any() else None
    return {"threshold": threshold, "answered": float(answered.mean()), "accuracy": accuracy}


def accuracy_interval(right: float, rows: float) -> list[float]:
    """Wilson's, at 95%."""
    return [float(wilson(right, rows, deviations)) for deviations in (-_NORMAL_95, _NORMAL_95)]


def paired_interval(gained: int, lost: int, rows: int) -> tuple[float, float]:
    """Of a difference in accuracy on the same rows, at 95% (Bonett and Price 2012)."""
    up, down = (gained + 1) / (rows + 2), (lost + 1) / (rows + 2)
    reach = _NORMAL_95 * ((up + down - (up - down) ** 2) / (rows + 2)) ** 0.5
    return max(up - down - reach, -1.0), min(up - down + reach, 1.0)


def wilson(right: Any, rows: Any, deviations: float) -> Any:
    """The share that lies so many standard deviations above the one that was found."""
    spread = deviations * np.sqrt(right * (rows - right) / rows + deviations**2 / 4)
    return np.clip((right + deviations**2 / 2 + spread) / (rows + deviations**2), 0, 1).round(12)


def independent_share(values: np.ndarray, groups: np.ndarray) -> float:
    """What each row is worth as evidence for the mean, if a group's rows tend to agree."""
    errors = values - values.mean()
    together = np.square(np.bincount(groups, errors)).sum()
    return min(float(np.square(errors).sum() / together), 1.0) if together > 1e-9 else 1.0
