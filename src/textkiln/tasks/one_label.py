"""Each row has exactly one label. Below the threshold the model abstains, and answers None."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.tasks.base import Task
from textkiln.tasks.links import Softmax

_SOFTNESS = 0.1


class OneLabel(Task):
    kind, link, several = "one label", Softmax(0.1), False
    measures, main_measure = ("accuracy", "macro_f1"), "accuracy"

    def listed(self, answer: Any) -> Sequence[Any]:
        return () if answer is None else (answer,)

    def answer(self, labels: Sequence[Any]) -> Any:
        return labels[0] if labels else None

    def require_learnable(self, answers: Sequence[Any]) -> None:
        only = f"Every row has the label {answers[0]!r}. Training needs two classes."
        require(len(self.labels) > 1, only)

    def targets(self, answers: Sequence[Any]) -> np.ndarray:
        return self.places(answers)[1]

    def likeliest(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        return self.offers(probabilities)

    def decide(self, probabilities: np.ndarray, threshold: float) -> list[Any]:
        best, sure = probabilities.argmax(axis=1), probabilities.max(axis=1) >= threshold
        pairs = zip(best.tolist(), sure.tolist(), strict=True)
        return [self.labels[column] if kept else None for column, kept in pairs]

    def chances(self, probabilities: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return probabilities.sum(axis=1, where=matrix)

    def margins(self, values: np.ndarray, matrix: np.ndarray, threshold: float) -> np.ndarray:
        return values.sum(axis=1, where=matrix) - values.max(axis=1, where=~matrix, initial=-1)

    def offers(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)[:, None] == np.arange(len(self.labels))

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """The most telling sentences count. One unlike any training text scores low for all."""
        best = scores.max(axis=1)
        weights = np.exp((best - best.max()) / (_SOFTNESS * max(best.max(), 1e-6)))
        return weights @ scores / weights.sum()
