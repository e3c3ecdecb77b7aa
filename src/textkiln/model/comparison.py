"""Whether one model is better than another, from their answers to the same rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from textkiln.data.tables.labelled import Labelled
from textkiln.errors import require
from textkiln.model.model import Model
from textkiln.tasks.scores import paired_interval

_MOST_ROWS = 100


def answers_to(model: Model, probabilities: np.ndarray, rows: Labelled) -> dict[int, Any]:
    """By the rows' numbers, with labels as text, and whatever the threshold."""
    decided = replace(model, task=model.task.as_text()).decide(probabilities, 0)
    return dict(zip(rows.numbers, decided, strict=True))


def compare(
    model: Model, rows: Labelled, now: dict[int, Any], before: dict[int, Any]
) -> dict[str, Any]:
    """On the rows that both answered. The difference is in accuracy, and above 0 for a gain."""
    places = [place for place, number in enumerate(rows.numbers) if number in before]
    require(places, "The two models read different columns, and no row has a text for both.")
    (texts, labels), numbers = rows.take(places), [rows.numbers[place] for place in places]
    listed = model.task.listed
    wanted = [set(listed(label)) for label in labels]
    new, old = (
        np.array([set(listed(own[n])) == right for n, right in zip(numbers, wanted, strict=True)])
        for own in (now, before)
    )
    gained, lost = int((new & ~old).sum()), int((old & ~new).sum())
    low, high = paired_interval(gained, lost, len(places))
    task = replace(model.task, labels=[]).over(labels)
    members, columns = task.places(labels)
    counts = (np.bincount(columns, own[members]).astype(int) for own in (new | True, old, new))
    each = zip(task.labels, *map(np.ndarray.tolist, counts), strict=True)
    moved = sorted((own for own in each if own[2] != own[3]), key=lambda own: own[3] - own[2])
    return {
        "rows": len(places),
        "accuracy": float(old.mean()),
        "difference": (gained - lost) / len(places),
        "low": low,
        "high": high,
        "gained": gained,
        "lost": lost,
        "classes": [
            dict(zip(("label", "rows", "before", "now"), own, strict=True)) for own in moved
        ],
        "now_wrong": [
            {
                "line": numbers[at],
                "text": texts[at],
                "label": labels[at],
                "predicted": now[numbers[at]],
            }
            for at in np.flatnonzero(old & ~new)[:_MOST_ROWS]
        ],
    }
