"""Sums of features from which ridge regression is solved exactly as if the rows were pooled.

This is Fed3R (Fani et al. 2024).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy import sparse

from textkiln.data.tables.names import listed
from textkiln.data.tables.spellings import spelt_as

LARGEST_PRODUCT = 1.6  # of two rows' features, which a task must keep to
CONSTANT = 0.2  # a last feature that every row has, whose products are the features' sums
SUMMARIZE = "summarize"  # the request to which a summary is the answer


@dataclass(frozen=True)
class Summary:
    labels: list[str]
    counts: np.ndarray  # rows of each label
    sums: np.ndarray  # (labels, features)
    products: np.ndarray  # the upper triangle of X'X, row by row
    # All rows, in bins of the task's choosing. Without it each row has exactly one label.
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # How well each of some links does on rows that the site holds out. None is above the rows.
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # The rows that repeat an earlier one, and so would flatter cross-validation.
    repeats: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, blocks: Iterable[tuple[np.ndarray, Sequence[Any]]]) -> Self:
        """Summarise (features, labels) blocks, and round to the precision that is sent.

        Each row has a label, or a list of them.
        """

        counts: Counter[str] = Counter()
        sums: dict[str, np.ndarray] = {}
        products: Any = 0
        for features, labels in blocks:
            width = features.shape[1]
            products += (features.T @ features)[upper(width)].astype(np.float64)
            for label, count, row in zip(*_class_sums(features, labels), strict=True):
                counts[label] += count
                sums[label] = sums.get(label, 0) + row
        names = sorted(counts)
        rows = np.array([counts[label] for label in names])
        narrow = np.array([sums[label] for label in names], np.float32).reshape(-1, width)
        return cls(names, rows, narrow, products.astype(np.float32))

    @staticmethod
    def like(labels: int, width: int, **further: int) -> dict[str, np.ndarray]:
        """Arrays of a summary's names, shapes and types. `further` are the others' lengths."""
        like: dict[str, np.ndarray] = {
            "counts": np.empty(labels),
            "sums": np.empty((labels, width), np.float32),
            "products": np.empty(width * (width + 1) // 2, np.float32),
        }
        return like | {name: np.empty(length) for name, length in further.items() if length}

    def over(self, labels: Sequence[str]) -> "Summary":
        """With just these labels, in this order and spelling; those that it lacks get zeros."""
        places = {label: place for place, label in enumerate(labels)}
        rows = [places.get(own, -1) for own in spelt_as(labels, self.labels).values()]
        counts = np.zeros(len(labels) + 1, self.counts.dtype)
        sums = np.zeros((len(labels) + 1, self.sums.shape[1]), self.sums.dtype)
        np.add.at(counts, rows, self.counts)
        np.add.at(sums, rows, self.sums)
        return replace(self, labels=list(labels), counts=counts[:-1], sums=sums[:-1])

    def narrowed(self, scales: np.ndarray) -> "Summary":
        """With each feature times its scale, and without those whose scale is 0."""
        products, kept = symmetric(self.products, len(scales)), np.flatnonzero(scales)
        products = products[np.ix_(kept, kept)] * np.outer(scales[kept], scales[kept])
        sums, products = (self.sums * scales)[:, kept], products[upper(len(kept))]
        narrow = sums.astype(np.float32), products.astype(np.float32)
        return Summary(self.labels, self.counts, *narrow, self.histogram)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        named = {"counts": self.counts, "sums": self.sums, "products": self.products}
        further = {"histogram": self.histogram, "losses": self.losses, "repeats": self.repeats}
        return named | {name: array for name, array in further.items() if len(array)}

    @property
    def rows(self) -> float:
        return self.arrays.get("histogram", self.counts).sum().item()


def symmetric(triangle: np.ndarray, width: int) -> np.ndarray:
    matrix = np.zeros((width, width))
    matrix[upper(width)] = triangle
    return matrix + np.triu(matrix, 1).T


def _class_sums(
    features: np.ndarray, labels: Sequence[Any]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    pairs = [(label, row) for row, own in enumerate(labels) for label in listed(own)]
    numbers = {name: n for n, name in enumerate(sorted({label for label, _ in pairs}))}
    classes, rows = np.array([(numbers[x], row) for x, row in pairs], int).reshape(-1, 2).T
    members = sparse.csr_array((np.ones(len(rows)), (classes, rows)), (len(numbers), len(labels)))
    return list(numbers), np.bincount(classes), members @ features


@lru_cache(maxsize=4)
def upper(width: int) -> np.ndarray:
    return ~np.tri(width, k=-1, dtype=bool)
