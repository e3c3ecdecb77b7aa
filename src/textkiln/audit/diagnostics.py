"""What the clean rows show beyond accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.audit.verdicts import Verdict
from textkiln.tasks.base import Task
from textkiln.tasks.scores import abstention, confusions, score_answers

_EXAMPLES_PER_CONFUSION = 2
_CURVE_POINTS = 10
_ROWS_PER_POINT = 12
_SUSPECTS = 20
_SUSPECT_CONFIDENCE = 0.8
_ODDS = 2


def diagnose(task: Task, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    confidences = np.array([verdict.confidence for verdict in verdicts])
    right = np.array([verdict.right for verdict in verdicts])
    labels, guesses = [v.label for v in verdicts], [v.prediction for v in verdicts]
    scores = score_answers(task, labels, guesses, confidences)
    wrong = sorted((v for v in verdicts if not v.right), key=lambda v: -v.confidence)
    for confusion in scores["confusions"]:
        pair = (confusion["label"], confusion["predicted"])
        texts = [v.text for v in wrong if pair in confusions(task, v.label, v.prediction)]
        confusion["examples"] = texts[:_EXAMPLES_PER_CONFUSION]
    suspects = [verdicts[row] for row in likely_mislabelled(verdicts)]
    return {
        **{n: value for n, value in scores.items() if n not in ("rows", "accuracy")},
        "calibration": _calibration_curve(right, confidences),
        "abstention": [abstention(right, confidences, step / 20) for step in range(20)],
        "likely_mislabelled": [
            {name: getattr(v, name) for name in ("text", "label", "prediction", "confidence")}
            for v in [v for v in suspects if v.confidence >= _SUSPECT_CONFIDENCE][:_SUSPECTS]
        ],
    }


def likely_mislabelled(verdicts: Sequence[Verdict]) -> list[int]:
    """The rows with a far likelier answer than their label, the least likely label first."""
    rows = (r for r, v in enumerate(verdicts) if not v.right and v.confidence > _ODDS * v.support)
    return sorted(rows, key=lambda row: verdicts[row].support)


def _calibration_curve(right: np.ndarray, confidences: np.ndarray) -> list[dict[str, float]]:
    """Groups of equal size, since a point made of two rows would show only noise."""
    points = min(_CURVE_POINTS, max(1, len(right) // _ROWS_PER_POINT))
    return [
        {
            "rows": len(rows),
            "confidence": float(confidences[rows].mean()),
            "accuracy": float(right[rows].mean()),
        }
        for rows in np.array_split(np.argsort(confidences, kind="stable"), points)
    ]
