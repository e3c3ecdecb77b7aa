"""`Task`: how labels become targets, and probabilities become answers.

An *answer* is what a row has or is given, as users write it: a label, or a list of labels. A
*matrix* has the same for many rows, as True and False with a column for each label.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from textkiln.errors import require
from textkiln.tasks.links import Link

MAX_CLASSES = 5000


@dataclass(frozen=True)
class Task(ABC):
    labels: list[Any]

    kind: ClassVar[str]
    link: ClassVar[Link]  # before it is calibrated
    measures: ClassVar[tuple[str, ...]]  # the overall scores that are reported
    main_measure: ClassVar[str]
    # Whether an answer is a list. A threshold then picks its labels, and does not abstain.
    several: ClassVar[bool]

    @abstractmethod
    def listed(self, answer: Any) -> Sequence[Any]: ...

    @abstractmethod
    def answer(self, labels: Sequence[Any]) -> Any:
        """The reverse of `listed`. No labels make the answer to an empty text."""

    @abstractmethod
    def require_learnable(self, answers: Sequence[Any]) -> None: ...

    @abstractmethod
    def targets(self, answers: Sequence[Any]) -> np.ndarray:
        """In the form that torch's loss for the `link` takes."""

    @abstractmethod
    def likeliest(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        """The matrix of each row's best answer, however unsure."""

    @abstractmethod
    def decide(self, probabilities: np.ndarray, threshold: float) -> list[Any]: ...

    @abstractmethod
    def chances(self, probabilities: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """That each row's answer in `matrix` is right."""

    @abstractmethod
    def margins(self, values: np.ndarray, matrix: np.ndarray, threshold: float) -> np.ndarray:
        """By how much each row's answer in `matrix` wins; below 0 if it loses."""

    @abstractmethod
    def offers(self, probabilities: np.ndarray) -> np.ndarray:
        """The matrix of labels that a low enough threshold would give."""

    @abstractmethod
    def combine(self, scores: np.ndarray) -> np.ndarray:
        """A text's scores, from those of its sentences."""

    @property
    def classes(self) -> list[Any]:
        """The labels in the order in which users see them."""
        return self.labels

    @property
    def known(self) -> "Task":
        """Over the labels that a head scores. Its link may add another."""
        return self

    def details(self, probabilities: np.ndarray, answers: Sequence[Any]) -> dict[str, Any]:
        """The scores that only this kind of task has."""
        return {}

    def over(self, answers: Iterable[Any]) -> Self:
        """With these answers' labels too, and all of them in order."""
        found = {label for answer in answers for label in self.listed(answer)}
        return replace(self, labels=sorted(found.union(self.labels)))

    def to_learn(self, answers: Sequence[Any]) -> Self:
        task = self.over(answers)
        require_class_limit(len(task.labels), "The data")
        task.require_learnable(answers)
        return task

    def as_text(self) -> Self:
        """To compare with a table, whose labels are all text."""
        return replace(self, labels=list(map(str, self.labels)))

    def places(self, answers: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each label in `answers`, if the task has it."""
        columns = {label: column for column, label in enumerate(self.labels)}
        found = [
            (row, columns[label])
            for row, answer in enumerate(answers)
            for label in self.listed(answer)
            if label in columns
        ]
        rows, numbers = np.array(found, np.int64).reshape(-1, 2).T
        return rows, numbers

    def matrix(self, answers: Sequence[Any]) -> np.ndarray:
        matrix = np.zeros((len(answers), len(self.labels)), bool)
        matrix[self.places(answers)] = True
        return matrix

    def answers(self, matrix: np.ndarray) -> list[Any]:
        return [self.answer([self.labels[n] for n in np.flatnonzero(row)]) for row in matrix]

    def strata(self, answers: Sequence[Any]) -> np.ndarray:
        """One class a row, to balance batches and folds by: its rarest label, or one for none."""
        (rows, columns), count = self.places(answers), len(self.labels)
        rarest = np.full(len(answers), never := np.iinfo(np.int64).max)
        np.minimum.at(rarest, rows, np.bincount(columns)[columns] * count + columns)
        return np.where(rarest == never, count, rarest % count)


def require_class_limit(classes: int, holder: object) -> None:
    require(
        classes <= MAX_CLASSES,
        f"{holder} has {classes:,} classes, and the limit is {MAX_CLASSES:,}. "
        "Is the right column used for the labels?",
    )
