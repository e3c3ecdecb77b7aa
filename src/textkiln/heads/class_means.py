"""The means that a text's nearness is measured to. Each is of three distinct rows or more."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from textkiln.data.duplicates import FEWEST_ROWS, distinct_rows
from textkiln.heads.examples import Examples
from textkiln.heads.head import Head
from textkiln.heads.terms.nearness import Nearness
from textkiln.heads.without_rows import near_groups

LEAST_SPREAD = 0.005


@dataclass(frozen=True)
class ClassMeans:
    embeddings: np.ndarray
    cells: np.ndarray  # for each row, the mean that it is part of, or -1
    nearness: Nearness | None

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """The rows of smaller classes are pooled with their nearest."""
        vectors, cells = examples.embeddings, np.full(len(examples.texts), -1)
        rows = distinct_rows(examples.texts)
        rows = rows[examples.targets[rows].any(axis=1)]
        classes = examples.targets[rows].argmax(axis=1)
        large = np.bincount(classes)[classes] >= FEWEST_ROWS
        cells[rows[large]] = np.unique(classes[large], return_inverse=True)[1]
        small = rows[~large]
        for own in near_groups(vectors[small], np.arange(len(small)), FEWEST_ROWS):
            cells[small[own]] = cells.max() + 1
        if not len(used := np.flatnonzero(cells >= 0)):
            return cls(vectors, cells, None)
        shares = 1 / np.bincount(cells[used])[cells[used]]
        mixes = sparse.csr_array((shares, (cells[used], used)), (cells.max() + 1, len(cells)))
        spread = max(float(vectors[rows].var(axis=0).sum()), LEAST_SPREAD)
        return cls(vectors, cells, Nearness((mixes @ vectors).astype(np.float32), spread))

    def added_to(self, head: Head) -> Head:
        return head.plus(self.nearness) if self.nearness else head

    def held_out(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray | float:
        """The nearness of these rows, each to means that are without its group."""
        if not self.nearness:
            return 0.0
        means, sizes = self.nearness.means, np.bincount(self.cells + 1)[1:]
        distances = self.nearness.distances(vectors := self.embeddings[rows])
        for group in np.unique(groups):
            places = np.flatnonzero(groups == group)
            for cell in set(self.cells[rows[places]].tolist()) - {-1}:
                gone = vectors[places[self.cells[rows[places]] == cell]]
                left = sizes[cell] - len(gone)
                mean = (sizes[cell] * means[cell] - gone.sum(axis=0)) / left if left else 0
                distances[places, cell] = np.square(vectors[places] - mean).sum(axis=1)
        return self.nearness.at(distances.min(axis=1, keepdims=True))
