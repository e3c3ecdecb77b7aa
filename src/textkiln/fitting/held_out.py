"""Every choice, the calibration and the estimate rest on rows that their scorer never learnt."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from textkiln.fitting.rows import Rows
from textkiln.heads import doubt
from textkiln.tasks.links import Link, OpenSoftmax


@dataclass(frozen=True)
class HeldOut:
    """Scores of such rows, with one row for each distinct text."""

    rows: np.ndarray
    scores: np.ndarray
    current: np.ndarray  # marks those that show the encoder as it now is; the rest show it frozen
    gain: float = 0.0  # in accuracy, from fine-tuning on fewer rows than the last run had

    @classmethod
    def of(cls, rows: Rows, asked: np.ndarray, scores: np.ndarray) -> Self:
        places = rows.splitter.scored(asked)
        return cls(asked[places], scores[places], np.ones(len(places), bool))

    def __getitem__(self, places: np.ndarray) -> "HeldOut":
        return HeldOut(self.rows[places], self.scores[places], self.current[places], self.gain)

    def with_a_class(self, rows: Rows) -> np.ndarray:
        """Such rows' scores, from the encoder as it now is."""
        return self.scores[rows.matrix[self.rows].any(axis=1) & self.current]

    def usual(self, rows: Rows) -> dict[str, Any]:
        """What later texts are compared with: each class's share, and the mean familiarity."""
        shares = np.average(rows.matrix[rows.learnt], axis=0, weights=rows.weights[rows.learnt])
        found: dict[str, Any] = {"shares": shares.astype(float).round(4).tolist()}
        known = self.with_a_class(rows)
        if len(known) and isinstance(link := self.link(rows), OpenSoftmax):
            found["familiarity"] = doubt.mean_familiarity(link, known)
        return found

    def link(self, rows: Rows) -> Link:
        """The one that suits these scores."""
        link, matrix = rows.task.link, rows.matrix[self.rows]
        usable = rows.splitter.learnable(np.arange(len(rows.texts)))[self.rows]
        if link.exclusive:
            usable &= matrix.any(axis=1)
            link = _open_link(self.scores[usable & self.current].max(axis=1), rows)
        if not len(places := np.flatnonzero(usable)):
            return link
        # The frozen encoder's many scores steady what the fine-tuned one's few say.
        current = places[self.current[places]]
        own = np.append(places, np.tile(current, len(places) // max(len(current), 1) - 1))
        return link.fitted(self.scores[own], matrix[own])[0]


def _open_link(best: np.ndarray, rows: Rows) -> OpenSoftmax:
    low, typical = np.quantile(best if len(best) else doubt.TYPICAL, [0.05, 0.5]).tolist()
    other, start = rows.recipe.other, rows.task.link.temperature
    link = doubt.open_link(typical, start, low, other is not None)
    labelled = rows.labels.count(other) / len(rows.labels)
    return link.expecting(labelled) if labelled > link.off_topic else link
