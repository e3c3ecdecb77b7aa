"""The one splitter: every way of keeping some rows from a model, so as to score it on them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from textkiln.data.duplicates import duplicate_groups, numbered
from textkiln.data.related import equal_pairs, merged, related_groups
from textkiln.data.weights import worth_scoring
from textkiln.errors import require

_SMALLEST_CLASS_TO_SPARE = 5
_FEWEST_SPARE = 30
_ROWS_A_TURN = 10
_LATEST_SHARE, _MOST_LATEST = 0.2, 1000


@dataclass(frozen=True)
class Splitter:
    """Gives row numbers. Each method has its own random stream, so none disturbs another."""

    copies: np.ndarray  # Rows with the same number are scored once.
    groups: np.ndarray  # Rows with the same number are held out together.
    strata: np.ndarray  # one class a row, to spread evenly
    seed: int = 0
    # If there are any, these rows are the only ones to hold out, and all at once.
    fixed: np.ndarray = field(default_factory=lambda: np.arange(0))
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, texts: Iterable[str], strata: np.ndarray | None = None, seed: int = 0) -> Self:
        copies = duplicate_groups(texts)
        return cls(copies, copies, np.zeros_like(copies) if strata is None else strata, seed)

    @classmethod
    def of_unrelated(cls, count: int, seed: int = 0) -> Self:
        """For rows that are not texts."""
        return cls(np.arange(count), np.arange(count), np.zeros(count, np.int64), seed)

    def by_likeness(self, texts: Sequence[str], columns: Sequence[Sequence[str]]) -> Self:
        """Near copies stay together too, and rows that share a cell in one of the `columns`."""
        return replace(self, groups=related_groups(texts, self.copies, columns, self.strata))

    def by_groups(self, names: Sequence[Hashable]) -> Self:
        groups = numbered(names)
        require(groups.any(), "All rows are in one group, so none can be held out.")
        return replace(self, groups=merged(groups, equal_pairs(self.copies.tolist())))

    def by_time(self, times: np.ndarray, whole_groups: bool) -> Self:
        """The latest rows are held out. Rows of one moment stay on one side."""
        if whole_groups:
            np.maximum.at(last := np.full(len(times), -np.inf), self.groups, times)
            times = last[self.groups]
        wanted = min(math.ceil(_LATEST_SHARE * len(times)), _MOST_LATEST)
        latest = (times >= np.sort(times)[-wanted]) & (times > times.min())
        require(latest.any(), "All rows have the same time, so none is later than another.")
        return replace(self, fixed=np.flatnonzero(latest))

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` of one row for each text."""
        return _firsts(self.copies[rows])

    @cached_property
    def counted(self) -> np.ndarray:
        """Marks the rows that a score may rest on, which without weights are all."""
        marks, rng = np.ones(len(self.copies), bool), np.random.default_rng([self.seed, 5])
        fixed = np.isin(np.arange(len(marks)), self.fixed)
        for part in filter(np.any, (fixed, ~fixed)):
            if self.weights is not None:
                marks[part] = worth_scoring(self.weights[part], self.strata[part], rng)
        return marks

    def scored(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` of one counted row for each text."""
        places = np.flatnonzero(self.counted[rows])
        return places[self.distinct(rows[places])]

    def together(self, rows: np.ndarray) -> np.ndarray:
        """A number for each of the `rows`, shared by those that must be left out at once."""
        numbers = np.where(np.isin(rows, self.fixed), -1, self.groups[rows])
        return np.unique(numbers, return_inverse=True)[1]

    def scorable(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` of those that may be held out."""
        return np.flatnonzero(np.isin(rows, self.fixed) | (not len(self.fixed)))

    def learnable(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of the `rows`, when it is left out, leaves some of its class among them."""
        strata = self.strata[rows]
        kinds = numbered(zip(strata.tolist(), self.together(rows).tolist(), strict=True))
        return np.bincount(strata)[strata] > np.bincount(kinds)[kinds]

    def with_their_groups(self, rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.groups, self.groups[rows]))

    def hold_out(self, share: float, among: np.ndarray | None = None) -> np.ndarray:
        """That share of the rows, or of those `among` them, as nearly as whole groups allow."""
        rows = np.arange(len(self.groups)) if among is None else among
        order = np.argsort(np.random.default_rng([self.seed, 1]).permutation(len(rows)))
        size = math.ceil(share * len(rows))
        return self._whole(rows[order[:size]], size, self.groups)

    def spare(self, size: int) -> np.ndarray:
        """About so many texts, from classes that can spare them; or none, if those are too few."""
        able = np.bincount(self.strata)[self.strata] >= _SMALLEST_CLASS_TO_SPARE
        able &= self.counted
        able &= np.bincount(self.groups)[self.groups] <= len(able) / 2
        able[self.firsts()] = False
        drawn = np.random.default_rng(self.seed).permutation(np.flatnonzero(able))
        counted = self.groups[self.scored(np.arange(len(able)))]
        rows = self._whole(drawn[self.distinct(drawn)][:size], size, counted)
        enough = len(self.distinct(rows)) >= _FEWEST_SPARE and len(rows) < len(able)
        return rows if enough else rows[:0]

    def folds(self, count: int, together: int = 1) -> list[np.ndarray]:
        """Each class is dealt out evenly, so many of its groups `together`."""
        rows = self._by_class(np.random.default_rng([self.seed, 4]), self.groups)
        turns = np.arange(len(rows)) // together % count
        return [self.with_their_groups(rows[turns == turn]) for turn in range(count)]

    def balanced_sample(self, size: int) -> np.ndarray:
        """Of many classes it takes some whole, since one row a class shows little."""
        rows = self._by_class(rng := np.random.default_rng([self.seed, 3]), self.copies)
        strata = self.strata[rows := rows[self.counted[rows]]]
        ranks = np.arange(len(rows)) - np.searchsorted(strata, strata)
        turns = rng.permutation(self.strata.max() + 1)[strata]
        rows = rows[np.lexsort((turns, ranks // _ROWS_A_TURN))]
        fixed = np.isin(rows, self.fixed)
        held = rows[fixed][: size // 3]
        return np.union1d(held, rows[~fixed][: size - len(held)])

    def firsts(self) -> np.ndarray:
        """Each class's first row."""
        return np.unique(self.strata, return_index=True)[1]

    def _by_class(self, rng: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
        """One row for each of the `numbers`, shuffled within its class."""
        rows = rng.permutation(len(numbers))
        rows = rows[np.argsort(~self.counted[rows], kind="stable")]
        rows = rows[_firsts(numbers[rows])]
        return rows[np.argsort(self.strata[rows], kind="stable")]

    def _whole(self, drawn: np.ndarray, enough: int, counted: np.ndarray) -> np.ndarray:
        """The `drawn` rows' groups, in that order, until they have `enough` of those `counted`."""
        if not len(drawn := drawn[_firsts(self.groups[drawn])]):
            return drawn
        sizes = np.bincount(counted, minlength=len(self.groups))[self.groups[drawn]]
        # A group that is far larger than the others would be most of the score.
        usual = sizes <= max(len(drawn) / 10, float(np.median(sizes)), 2)
        drawn, sizes = drawn[usual], sizes[usual]
        return self.with_their_groups(drawn[np.cumsum(sizes) - sizes < enough])


def _firsts(numbers: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(numbers, return_index=True)[1])
