"""Every choice, the calibration and the estimate rest on rows that their scorer never learnt."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textkiln.fitting.rows import Rows
from textkiln.heads.head import Head


@dataclass(frozen=True)
class HeldOut:
    """Scores of such rows, with one row for each distinct text."""

    rows: np.ndarray
    scores: np.ndarray
    current: np.ndarray  # marks those that show the encoder as it now is; the rest show it frozen
    gain: float = 0.0  # in accuracy, from fine-tuning on half the rows

    @classmethod
    def of(cls, rows: Rows, asked: np.ndarray, scores: np.ndarray) -> Self:
        places = rows.splitter.distinct(asked)
        return cls(asked[places], scores[places], np.ones(len(places), bool))

    def __getitem__(self, places: np.ndarray) -> "HeldOut":
        return HeldOut(self.rows[places], self.scores[places], self.current[places], self.gain)

    def calibrated(self, head: Head, rows: Rows) -> Head:
        strata = rows.splitter.strata
        if not len(places := np.flatnonzero(np.bincount(strata)[strata[self.rows]] > 1)):
            return head
        # The frozen encoder's many scores steady what the fine-tuned one's few say.
        current = places[self.current[places]]
        own = self[np.append(places, np.tile(current, len(places) // max(len(current), 1) - 1))]
        return replace(head, link=head.link.fitted(own.scores, rows.matrix[own.rows])[0])
