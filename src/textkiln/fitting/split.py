"""Which rows a fit embeds, scores, and keeps from fine-tuning."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textkiln.data.splits import Splitter
from textkiln.fitting.rows import Rows

SAMPLE_ROWS = 3000  # The most that are embedded more than once, or scored on a frozen encoder.
# Fine-tuning is judged on this many rows if there are so many, and on a tenth of a large table.
JUDGED_ROWS, _MOST_JUDGED = 600, 1000
_FEWEST_TO_HALVE, _ENOUGH_FOR_ONE_TRIAL = 20, 100
# Fine-tuning on this many more texts no longer overfits, so no row is held back to check it.
POOL_TO_TRUST = 1000


@dataclass(frozen=True)
class Split:
    sample: np.ndarray  # the rows that are embedded more than once
    asked: np.ndarray  # those of them that get held-out scores
    folds: list[np.ndarray]  # those to keep from each trial of fine-tuning
    judged: np.ndarray  # those of the asked that the trials are scored on
    again: bool  # whether the trials left out so many that a last run must learn from all

    @classmethod
    def of(cls, rows: Rows, embedded: np.ndarray) -> Self:
        """Rows that are `embedded` already join the sample."""
        splitter, count = rows.splitter, len(rows.texts)
        rng, small = np.random.default_rng(rows.recipe.seed), count <= SAMPLE_ROWS
        counted = np.flatnonzero(splitter.counted)
        if len(fixed := splitter.fixed):
            some = rng.permutation(np.intersect1d(fixed, counted))[:_MOST_JUDGED]
            asked = np.union1d(np.intersect1d(fixed, embedded), some)
            folds, judged, again = [fixed], asked, small and not len(rows.validation)
            drawn = rng.permutation(np.setdiff1d(np.arange(count), fixed))[:SAMPLE_ROWS]
        else:
            small = len(counted) <= SAMPLE_ROWS
            asked = counted if small else splitter.spare(SAMPLE_ROWS)
            folds, again = _folds(splitter, len(rows.pool), small), small and not rows.pool
            judged = np.intersect1d(np.concatenate([asked[:0], *folds]), counted)
            if len(folds) > 1 and len(distinct := judged[splitter.distinct(judged)]) > JUDGED_ROWS:
                judged = rng.permutation(distinct)[:JUDGED_ROWS]
            asked = np.union1d(asked, judged)
            drawn = rng.permutation(count)[: max(SAMPLE_ROWS - len(asked), 0)]
        sample = np.unique(np.concatenate([drawn, asked, splitter.firsts(), embedded]))
        return cls(sample, asked if len(asked) else sample, folds, judged, again and bool(folds))

    def with_one_trial(self) -> Self:
        """If that leaves enough rows to judge it on."""
        judged = np.intersect1d(self.judged, self.folds[0]) if self.folds else self.judged
        enough = len(judged) >= _ENOUGH_FOR_ONE_TRIAL
        return replace(self, folds=self.folds[:1], judged=judged) if enough else self

    def without_trials(self) -> Self:
        return replace(self, folds=[], judged=np.arange(0), again=False)


def _folds(splitter: Splitter, pool: int, small: bool) -> list[np.ndarray]:
    texts = len(splitter.scored(np.arange(len(splitter.copies))))
    if pool:
        spare = splitter.spare(min(round(texts / 10), _MOST_JUDGED))
        return [spare] if len(spare) and pool < POOL_TO_TRUST else []
    if texts >= 2 * JUDGED_ROWS or not small:
        wanted = min(np.clip(texts // 10, JUDGED_ROWS, _MOST_JUDGED), texts // 2)
        if len(spare := splitter.spare(wanted)):
            return [spare]
    halves = splitter.folds(2)
    return halves if small and texts >= _FEWEST_TO_HALVE and len(halves[1]) else []
