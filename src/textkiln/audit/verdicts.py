"""The model under audit, and its verdicts on texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln._support.progress import Advance
from textkiln._support.storage import native
from textkiln.errors import require
from textkiln.tasks.base import Task
from textkiln.tasks.kinds import task_for
from textkiln.tasks.scores import accuracy_interval

_TEXTS_PER_CALL = 1024
_EXAMPLES = 5


class LabelSet(list[Any]):
    """A row's several labels: a list in JSON, and a phrase on a page."""

    def __str__(self) -> str:
        return ", ".join(map(str, self)) or "no label"


@dataclass(frozen=True, slots=True)
class Verdict:
    text: str
    label: Any
    prediction: Any
    confidence: float
    # The right label's probability less its best rival's, or the least from a threshold.
    margin: float
    support: float  # the probability of the right label, or of the whole right set

    @property
    def right(self) -> bool:
        return self.label == self.prediction


Verdicts = dict[int, Verdict]  # by row


def verdicts(
    task: Task, rows: Sequence[tuple[str, Any]], table: np.ndarray, threshold: float = 0.5
) -> list[Verdict]:
    """On texts with their labels, from a model's `table` of probabilities."""
    texts, labels = [text for text, _ in rows], [label for _, label in rows]
    wanted, given = task.matrix(labels), task.likeliest(table, threshold)
    answers = [labels, task.answers(given)]
    if task.several:
        answers = [[LabelSet(sorted(row)) for row in own] for own in answers]
    confidences, supports = (task.chances(table, own).tolist() for own in (given, wanted))
    margins = task.margins(table, wanted, threshold).tolist()
    return list(map(Verdict, texts, *answers, confidences, margins, supports))


class Judge:
    """Any model that gives probabilities, and the right label of each row."""

    def __init__(
        self, model: Any, labels: list[Any], classes: Iterable[Any] | None, threshold: float | None
    ) -> None:
        self._predict = getattr(model, "predict_proba", model)
        require(callable(self._predict), "Pass a function, or a model with predict_proba.")
        owner = getattr(model, "__self__", model)  # A bound predict_proba knows its model.
        self._threshold = threshold or getattr(owner, "threshold_", None) or 0.5
        several = bool(labels) and all(isinstance(row, list | set | frozenset) for row in labels)
        self.labels = [list(set(map(native, row))) if several else native(row) for row in labels]
        named = task_for(several).over(self.labels).labels
        if classes is None:
            known = (getattr(owner, name, None) for name in ("classes_", "labels"))
            classes = next((c for c in known if c is not None), None)
        columns = named if classes is None else map(native, classes)
        self.task = task_for(several, columns)
        require(
            not named or set(self.task.labels) & set(named),
            f"None of the labels is among the model's classes, such as {self.task.labels[:3]}.",
        )

    def __call__(self, texts: Iterable[tuple[int, str]], advance: Advance) -> list[Verdict]:
        """Each text comes with the number of the row that it stands for."""
        found, rows = [], [(text, self.labels[row]) for row, text in texts]
        for start in range(0, len(rows), _TEXTS_PER_CALL):
            chunk = rows[start : start + _TEXTS_PER_CALL]
            table = self._probabilities([text for text, _ in chunk])
            found += verdicts(self.task, chunk, table, self._threshold)
            advance(len(chunk))
        return found

    def _probabilities(self, texts: list[str]) -> np.ndarray:
        output = self._predict(texts)
        table = np.array(
            output.detach().cpu().tolist() if hasattr(output, "detach") else output, float
        )
        require(
            table.shape == (len(texts), len(self.task.labels)),
            f"The model gave shape {table.shape} for {len(texts)} texts and "
            f"{len(self.task.labels)} classes. Name each column's label with classes=.",
        )
        require(
            ((table >= 0) & (table <= 1.001)).all(),
            "The model must give probabilities. Put its scores through a softmax.",
        )
        return table


def summarise(clean: Verdicts, changed: Verdicts) -> dict[str, Any]:
    """Accuracy over the `clean` rows, of which those in `changed` were perturbed."""
    rows, right = len(clean), sum(verdict.right for verdict in (clean | changed).values())
    flipped = [row for row, verdict in changed.items() if clean[row].right and not verdict.right]
    return {
        "rows": rows,
        "accuracy": right / rows,
        "interval": accuracy_interval(right, rows),
        "coverage": len(changed) / rows,
        "flipped": len(flipped),
        "examples": [
            {
                "text": clean[row].text,
                "perturbed": changed[row].text,
                "label": changed[row].label,
                "prediction": changed[row].prediction,
            }
            for row in flipped[:: max(1, len(flipped) // _EXAMPLES)][:_EXAMPLES]
        ],
    }
