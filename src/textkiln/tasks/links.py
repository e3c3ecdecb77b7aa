"""Links from scores to probabilities, and their calibration on rows that a model has not seen.

scipy is imported where it is needed, since a student predicts without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

_LOG_TEMPERATURES = (np.log(0.005), np.log(2.0))
# A bar that suits so many off-topic texts leaves few of them with a confidence above a half.
STRICT = 0.6
_OFF_TOPIC_RANGE = (0.02, 0.9)
_RUNNERS_UP = 0.25  # how much the other classes' probabilities count beside the confidence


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

    @property
    def closed(self) -> "Link":
        """For texts that are known to be of the kind that was learnt."""
        return self

    @property
    def uncapped(self) -> "Link":
        """With the same answers, but with no cap that hides how much each class leads."""
        return self

    def familiarity(self, scores: np.ndarray) -> np.ndarray | None:
        """The chance that each text is of the kind that was learnt, if this link can tell."""
        return None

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


@dataclass(frozen=True)
class OpenSoftmax(Softmax):
    """Far from all that was learnt every score is low, which a plain softmax cannot tell.

    A text belongs to some class with a chance that rises with its best score, and is even at the
    `centre`. The rest goes to one more class if there is an `other`. If not, that chance caps the
    confidence, and what is cut off goes evenly to all.
    """

    kind = "open softmax"
    width: float = 0.1  # of the best score, in which the odds grow by a factor of e
    other: bool = False
    off_topic: float = STRICT  # the share of such texts that the `centre` suits

    def familiarity(self, scores: np.ndarray) -> np.ndarray:
        return Sigmoid(self.width, self.centre)(scores.max(axis=1))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        familiar, known = self.familiarity(scores)[:, None], self.closed(scores)
        if self.other:
            return np.hstack([familiar * known, 1 - familiar])
        # A low score makes the softmax unsure too, so their product would doubt a text twice.
        kept = np.minimum(familiar / known.max(axis=1, keepdims=True), 1)
        return kept * known + (1 - kept) / scores.shape[1]

    def expecting(self, share: float) -> Self:
        """With the centre moved, by Bayes' rule, for this share of off-topic texts."""
        new, old = float(np.clip(share, *_OFF_TOPIC_RANGE)), self.off_topic
        step = float(np.log(new / (1 - new) * (1 - old) / old))
        return replace(self, centre=self.centre + self.width * step, off_topic=new)

    @property
    def closed(self) -> Softmax:
        return Softmax(self.temperature)

    @property
    def uncapped(self) -> Link:
        return self if self.other else self.closed

    def loss(self, scores: np.ndarray, wanted: np.ndarray) -> float:
        if self.other:
            return self.closed.loss(scores, wanted[:, : scores.shape[1]])
        chances, best = self(scores).clip(1e-12, 1 - 1e-12), scores.argmax(axis=1)[:, None]
        sure, right = (np.take_along_axis(own, best, axis=1) for own in (chances, wanted))
        answers = (right * np.log(sure) + (1 - right) * np.log1p(-sure)).sum()
        return -(1 - _RUNNERS_UP) * answers - _RUNNERS_UP * (wanted * np.log(chances)).sum()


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


LINKS: dict[str, type[Link]] = {link.kind: link for link in (Softmax, OpenSoftmax, Sigmoid)}
