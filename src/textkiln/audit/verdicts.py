"""The model under audit, and its verdicts on texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln._support.progress import Advance
from textkiln._support.storage import native
from textkiln.errors import require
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


class Judge:
    def __init__(
        self, model: Any, labels: list[Any], classes: Iterable[Any] | None, threshold: float | None
    ) -> None:
        self._predict = getattr(model, "predict_proba", model)
        require(callable(self._predict), "Pass a function, or a model with predict_proba.")
        owner = getattr(model, "__self__", model)  # A bound predict_proba knows its model.
        self._threshold = threshold or getattr(owner, "threshold_", None) or 0.5
        self.labels = named = [native(label) for label in labels]
        if several := bool(labels) and all(isinstance(r, list | set | frozenset) for r in labels):
            self.labels = [LabelSet(sorted(set(map(native, row)))) for row in labels]
            named = [label for row in self.labels for label in row]
        if classes is None:
            known = (getattr(owner, name, None) for name in ("classes_", "labels"))
            classes = next((c for c in known if c is not None), None)
        columns = sorted(set(named)) if classes is None else map(native, classes)
        self.task = task_for(several, columns)
        require(
            not named or set(self.task.labels) & set(named),
            f"None of the labels is among the model's classes, such as {self.task.labels[:3]}.",
        )

    def by_row(self, texts: Mapping[int, str], advance: Advance) -> Verdicts:
        return dict(zip(texts, self.verdicts(list(texts.items()), advance), strict=True))

    def verdicts(self, rows: Sequence[tuple[int, str]], advance: Advance) -> list[Verdict]:
        verdicts, task = list[Verdict](), self.task
        for start in range(0, len(rows), _TEXTS_PER_CALL):
            chunk = rows[start : start + _TEXTS_PER_CALL]
            texts, labels = [text for _, text in chunk], [self.labels[row] for row, _ in chunk]
            table, wanted = self._probabilities(texts), task.matrix(labels)
            answers = task.answers(given := task.likeliest(table, self._threshold))
            answers = [LabelSet(sorted(own)) for own in answers] if task.several else answers
            confidences, supports = (task.chances(table, own).tolist() for own in (given, wanted))
            margins = task.margins(table, wanted, self._threshold).tolist()
            verdicts += map(Verdict, texts, labels, answers, confidences, margins, supports)
            advance(len(chunk))
        return verdicts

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


def summarise(
    texts: Sequence[str], clean: Verdicts, changed: Verdicts, rows: Sequence[int]
) -> dict[str, Any]:
    """Accuracy over `rows`, of which those in `changed` were perturbed."""
    right = sum(changed.get(row, clean[row]).right for row in rows)
    flipped = [row for row, verdict in changed.items() if clean[row].right and not verdict.right]
    return {
        "rows": len(rows),
        "accuracy": right / len(rows),
        "interval": accuracy_interval(right, len(rows)),
        "coverage": len(changed) / len(rows),
        "flipped": len(flipped),
        "examples": [
            {
                "text": texts[row],
                "perturbed": changed[row].text,
                "label": changed[row].label,
                "prediction": changed[row].prediction,
            }
            for row in flipped[:: max(1, len(flipped) // _EXAMPLES)][:_EXAMPLES]
        ],
    }
