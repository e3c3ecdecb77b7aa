"""The one splitter: every way of keeping some rows from a model, so as to score it on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from textkiln.data.duplicates import duplicate_groups

_SMALLEST_CLASS_TO_SPARE = 5
_FEWEST_SPARE, _MOST_SPARE = 30, 1000
_ROWS_A_TURN = 10


@dataclass(frozen=True)
class Splitter:
    """Gives row numbers. Each method has its own random stream, so none disturbs another."""

    groups: np.ndarray  # Rows with the same number are held out together, and scored once.
    strata: np.ndarray  # one class a row, to spread evenly
    seed: int = 0

    @classmethod
    def of(cls, texts: Iterable[str], strata: np.ndarray | None = None, seed: int = 0) -> Self:
        groups = duplicate_groups(texts)
        return cls(groups, np.zeros_like(groups) if strata is None else strata, seed)

    @classmethod
    def of_unrelated(cls, count: int, seed: int = 0) -> Self:
        """For rows that are not texts."""
        return cls(np.arange(count), np.zeros(count, np.int64), seed)

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` of one row for each group."""
        return np.sort(np.unique(self.groups[rows], return_index=True)[1])

    def with_their_groups(self, rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups, self.groups[rows]))

    def hold_out(self, share: float, among: np.ndarray | None = None) -> np.ndarray:
        """That share of the rows, or of those `among` them, as nearly as whole groups allow."""
        rows = np.arange(len(self.groups)) if among is None else among
        order = np.argsort(np.random.default_rng([self.seed, 1]).permutation(len(rows)))
        size = math.ceil(share * len(rows))
        return self._whole(rows[order[:size]], size)

    def spare(self, rng: np.random.Generator, share: float) -> np.ndarray:
        """Enough rows to judge by, from classes that can spare them; or none."""
        able = np.bincount(self.strata)[self.strata] >= _SMALLEST_CLASS_TO_SPARE
        able[self.firsts()] = False
        drawn = rng.permutation(np.flatnonzero(able))[: min(round(share * len(able)), _MOST_SPARE)]
        rows = self._whole(drawn, 2 * len(drawn))
        return rows if len(self.distinct(rows)) >= _FEWEST_SPARE else rows[:0]

    def folds(self, count: int, together: int = 1) -> list[np.ndarray]:
        """Each class is dealt out evenly, so many of its rows `together`."""
        rows = self._by_class(np.random.default_rng([self.seed, 4]))
        turns = np.arange(len(rows)) // together % count
        return [self.with_their_groups(rows[turns == turn]) for turn in range(count)]

    def balanced_sample(self, size: int) -> np.ndarray:
        """Of many classes it takes some whole, since one row a class shows little."""
        rows = self._by_class(rng := np.random.default_rng([self.seed, 3]))
        strata = self.strata[rows]
        ranks = np.arange(len(rows)) - np.searchsorted(strata, strata)
        turns = rng.permutation(self.strata.max() + 1)[strata]
        return np.sort(rows[np.lexsort((turns, ranks // _ROWS_A_TURN))][:size])

    def firsts(self) -> np.ndarray:
        """Each class's first row."""
        return np.unique(self.strata, return_index=True)[1]

    def _by_class(self, rng: np.random.Generator) -> np.ndarray:
        """One row for each group, shuffled within its class."""
        rows = rng.permutation(len(self.groups))
        rows = rows[self.distinct(rows)]
        return rows[np.argsort(self.strata[rows], kind="stable")]

    def _whole(self, drawn: np.ndarray, enough: int) -> np.ndarray:
        """The groups of the `drawn` rows, in that order, until they have `enough` rows."""
        if not len(drawn := drawn[self.distinct(drawn)]):
            return drawn
        sizes = np.bincount(self.groups)[self.groups[drawn]]
        # A text that repeats far more than the others would be most of the score.
        usual = sizes <= max(len(drawn) / 10, float(np.median(sizes)), 2)
        drawn, sizes = drawn[usual], sizes[usual]
        return self.with_their_groups(drawn[np.cumsum(sizes) - sizes < enough])
