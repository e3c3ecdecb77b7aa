"""Links from scores to probabilities, and their calibration on rows that a model has not seen.

scipy is imported where it is needed, since a student predicts without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

_LOG_TEMPERATURES = (np.log(0.005), np.log(2.0))


@dataclass(frozen=True)
class Link(ABC):
    temperature: float = 1.0
    centre: float = 0.0  # the score whose logit is 0

    kind: ClassVar[str]
    exclusive: ClassVar[bool]  # whether one class's gain is the others' loss

    @abstractmethod
    def __call__(self, scores: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def loss(self, scores: np.ndarray, wanted: np.ndarray) -> float:
        """The log loss against any probabilities, summed over the rows."""

    @abstractmethod
    def fitted(self, scores: np.ndarray, matrix: np.ndarray) -> tuple[Self, float]:
        """The link that suits these right answers best, and its mean loss.

        As in Platt's targets, a few rows that are all right must not prove certainty.
        """

    def matched(self, logits: np.ndarray, wanted: np.ndarray) -> Self:
        """For a network's logits, which are near to right already."""
        return self._tempered(
            lambda link: link.loss(logits, wanted) + np.log(link.temperature) ** 2, (-1.5, 1.5)
        )[0]

    def as_sure_as(self, scores: np.ndarray, confidence: float) -> Self:
        """With this mean confidence, for when there are no right answers to go by."""
        return self._tempered(lambda link: abs(link(scores).max(axis=1).mean() - confidence))[0]

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return (scores.astype(np.float64) - self.centre) / self.temperature

    def _tempered(
        self, cost: Callable[[Self], float], bounds: tuple[float, float] = _LOG_TEMPERATURES
    ) -> tuple[Self, float]:
        from scipy.optimize import minimize_scalar

        best = minimize_scalar(lambda x: cost(self._at(np.exp(x))), bounds=bounds, method="bounded")
        return self._at(np.exp(best.x)), float(best.fun)

    def _at(self, temperature: float, centre: float | None = None) -> Self:
        centre = self.centre if centre is None else centre
        return replace(self, temperature=float(temperature), centre=float(centre))


class Softmax(Link):
    kind, exclusive = "softmax", True

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        logits = self._logits(scores)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def loss(self, scores: np.ndarray, wanted: np.ndarray) -> float:
        from scipy.special import log_softmax

        return -(wanted * log_softmax(self._logits(scores), axis=1)).sum()

    def fitted(self, scores: np.ndarray, matrix: np.ndarray) -> tuple[Self, float]:
        doubt = 1 / (len(matrix) + 2)
        wanted = (1 - doubt) * matrix + doubt / matrix.shape[1]
        return self._tempered(lambda link: link.loss(scores, wanted) / len(scores))


class Sigmoid(Link):
    kind, exclusive = "sigmoid", False

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -self._logits(scores)))

    def loss(self, scores: np.ndarray, wanted: np.ndarray) -> float:
        logits = self._logits(scores)
        return (np.logaddexp(0, logits) - wanted * logits).sum()

    def fitted(self, scores: np.ndarray, matrix: np.ndarray) -> tuple[Self, float]:
        from scipy.optimize import minimize

        doubt = 1 / (matrix.size + 2)
        scores, wanted = scores.astype(np.float64), np.where(matrix, 1 - doubt, doubt)

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            slope, bias = line
            errors = (trial := self._at(1 / slope, -bias / slope))(scores) - wanted
            gradient = np.array([(errors * scores).sum(), errors.sum()])
            return trial.loss(scores, wanted) / len(scores), gradient / len(scores)

        slopes = tuple(np.exp(np.negative(_LOG_TEMPERATURES[::-1])))
        best = minimize(loss, [10.0, -5.0], jac=True, bounds=[slopes, (None, None)])
        slope, bias = best.x
        return self._at(1 / slope, -bias / slope), float(best.fun)


LINKS: dict[str, type[Link]] = {link.kind: link for link in (Softmax, Sigmoid)}
