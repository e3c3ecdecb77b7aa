"""Each row has a list of labels, which may be empty: those that reach the threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.tasks.base import Task
from textkiln.tasks.links import Sigmoid


class SeveralLabels(Task):
    kind, link, several = "several labels", Sigmoid(0.1, centre=0.5), True
    measures, main_measure = ("accuracy", "macro_f1", "micro_f1"), "micro_f1"

    def listed(self, answer: Any) -> Sequence[Any]:
        return answer or ()

    def answer(self, labels: Sequence[Any]) -> Any:
        return list(labels)

    def require_learnable(self, answers: Sequence[Any]) -> None:
        differ = any(set(answer) != set(answers[0]) for answer in answers)
        require(differ, "Every row has the same labels, so nothing can be learnt.")

    def targets(self, answers: Sequence[Any]) -> np.ndarray:
        return self.matrix(answers)

    def likeliest(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        return probabilities >= threshold

    def decide(self, probabilities: np.ndarray, threshold: float) -> list[Any]:
        return self.answers(self.likeliest(probabilities, threshold))

    def chances(self, probabilities: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """As if each label were independent of the others."""
        return np.where(matrix, probabilities, 1 - probabilities).prod(axis=1)

    def margins(self, values: np.ndarray, matrix: np.ndarray, threshold: float) -> np.ndarray:
        return np.where(matrix, values - threshold, threshold - values).min(axis=1)

    def offers(self, probabilities: np.ndarray) -> np.ndarray:
        return np.ones_like(probabilities, bool)

    def combine(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(axis=0)
