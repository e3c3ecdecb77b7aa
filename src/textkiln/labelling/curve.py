"""The learning curve, scored on the texts that were drawn at random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from textkiln.labelling.quick_model import QuickModel
from textkiln.tasks.scores import accuracy_interval

SAMPLE_TO_ESTIMATE = 20
_SAMPLE_TO_JUDGE = 50
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
_SMALL_GAIN, _FEW_CHANGES = 0.02, 0.04


@dataclass(frozen=True)
class Curve:
    points: list[tuple[int, float]]  # labels, and accuracy
    sample: int
    interval: tuple[float, float]
    changed: float  # the share of the pool's predictions, since there were half as many labels
    left: int  # texts that have had no answer, counted up to 1,000

    @property
    def gain(self) -> float:
        """From the later half of the labels."""
        return self.points[-1][1] - self.points[-3][1]

    @property
    def levelled(self) -> bool:
        """A small sample can hide a gain, so the predictions must have settled too."""
        settled = self.gain <= _SMALL_GAIN and self.changed <= _FEW_CHANGES
        is_half_done = self.left <= self.points[-1][0]  # A small pool has no larger sample.
        return settled and (self.sample >= _SAMPLE_TO_JUDGE or is_half_done)

    def summary(self) -> str:
        low, high = self.interval
        found = (
            f"A quick model gets {self.points[-1][1]:.0%} of the {self.sample:,} texts drawn at "
            f"random right, so likely {low:.0%} to {high:.0%} of the pool. The later half of the "
            f"labels moved that by {100 * self.gain:+.0f} points"
        )
        if not self.left:
            return f"{found}. Every text has had an answer."
        advice = "have stopped helping" if self.levelled else "may still help"
        changed = f"{self.changed:.0%} of its answers to unlabelled texts"
        return f"{found}, and changed {changed}. More labels {advice}."


def learning_curve(
    model: QuickModel | None, sample: Sequence[tuple[str, Any]], others: Sequence[str]
) -> Curve | None:
    """`others` are up to 1,000 texts that have had no answer. None while the sample is small."""
    if model is None or len(sample) < SAMPLE_TO_ESTIMATE:
        return None
    labels, points, answers = model.taught.labels, [], []
    for share in (*_SHARES, 1):
        early = replace(model.taught, labels=labels[: int(share * len(labels))])
        fitted = model if share == 1 else QuickModel.fit(model.encoder, early)
        assert fitted
        right = sum(verdict.right for verdict in fitted.verdicts(sample))
        points.append((len(early.labels), right / len(sample)))
        if share in (1 / 2, 1) and others:
            answers.append(early.task.likeliest(fitted.probabilities(others), 0.5))
    changed = float(np.any(answers[0] != answers[1], axis=1).mean()) if answers else 0.0
    low, high = accuracy_interval(right, len(sample))
    return Curve(points, len(sample), (low, high), changed, len(others))
