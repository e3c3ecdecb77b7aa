"""Each row has one label, and the last label is for texts that fit none of the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.tasks.base import Task
from textkiln.tasks.one_label import OneLabel


class WithOther(OneLabel):
    kind = "one label or other"

    @property
    def classes(self) -> list[Any]:
        return sorted(self.labels)

    @property
    def known(self) -> Task:
        return OneLabel(self.labels[:-1])

    def details(self, probabilities: np.ndarray, answers: Sequence[Any]) -> dict[str, Any]:
        """How many off-topic rows were caught, and how many right answers that cost."""
        matrix, flagged = self.matrix(answers), self.offers(probabilities)[:, -1]
        right = (self.known.offers(probabilities[:, :-1]) & matrix[:, :-1]).any(axis=1)
        counts = {"rows": matrix[:, -1], "caught": matrix[:, -1] & flagged}
        counts |= {"right_without": right, "lost": right & flagged}
        return {"other": {"label": self.labels[-1]} | {n: int(c.sum()) for n, c in counts.items()}}
