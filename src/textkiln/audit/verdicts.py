"""The model under audit, and its verdicts on texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.progress import Advance
from textkiln.scores import accuracy_interval
from textkiln.storage import native

_TEXTS_PER_CALL = 1024
_EXAMPLES = 5


@dataclass(frozen=True, slots=True)
class Verdict:
    text: str
    label: Any
    prediction: Any
    confidence: float
    margin: float  # the right label's probability less its best rival's

    @property
    def right(self) -> bool:
        return self.label == self.prediction


Verdicts = dict[int, Verdict]  # by row


class Judge:
    def __init__(self, model: Any, labels: list[Any], classes: Iterable[Any] | None) -> None:
        self._predict = getattr(model, "predict_proba", model)
        require(callable(self._predict), "Pass a function, or a model with predict_proba.")
        self.labels = [native(label) for label in labels]
        if classes is None:
            owner = getattr(model, "__self__", model)  # A bound predict_proba knows its model.
            known = (getattr(owner, name, None) for name in ("classes_", "labels"))
            classes = next((c for c in known if c is not None), None)
        self._classes = sorted(set(self.labels)) if classes is None else list(map(native, classes))
        self._columns = {label: column for column, label in enumerate(self._classes)}
        require(
            not self.labels or self._columns.keys() & set(self.labels),
            f"None of the labels is among the model's classes, such as {self._classes[:3]}.",
        )

    def by_row(self, texts: Mapping[int, str], advance: Advance) -> Verdicts:
        return dict(zip(texts, self.verdicts(list(texts.items()), advance), strict=True))

    def verdicts(self, rows: Sequence[tuple[int, str]], advance: Advance) -> list[Verdict]:
        verdicts = []
        for start in range(0, len(rows), _TEXTS_PER_CALL):
            chunk = rows[start : start + _TEXTS_PER_CALL]
            table = self._probabilities([text for _, text in chunk])
            for (row, text), values in zip(chunk, table, strict=True):
                label, best = self.labels[row], int(values.argmax())
                confidence, own = float(values[best]), 0.0
                if (column := self._columns.get(label)) is not None:
                    own, values[column] = values[column], 0
                margin = float(own - values.max())
                verdicts.append(Verdict(text, label, self._classes[best], confidence, margin))
            advance(len(chunk))
        return verdicts

    def _probabilities(self, texts: list[str]) -> np.ndarray:
        output = self._predict(texts)
        table = np.array(
            output.detach().cpu().tolist() if hasattr(output, "detach") else output, float
        )
        require(
            table.shape == (len(texts), len(self._classes)),
            f"The model gave shape {table.shape} for {len(texts)} texts and {len(self._classes)} "
            "classes. Name each column's label with classes=.",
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
