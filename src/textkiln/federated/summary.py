"""Sums of features from which ridge regression is solved exactly as if the rows were pooled.

This is Fed3R (Fani et al. 2024).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from textkiln.data.tables.names import listed
from textkiln.data.tables.spellings import spelt_as

# Cross-validation is unreliable where the fit is almost exact, so the penalties start high.
PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)
LARGEST_PRODUCT = 1.6  # of two rows' features, which a task must keep to
SUMMARIZE = "summarize"  # the request to which a summary is the answer


@dataclass(frozen=True)
class Summary:
    labels: list[str]
    counts: np.ndarray  # rows of each label
    sums: np.ndarray  # (labels, features)
    products: np.ndarray  # the upper triangle of X'X, row by row
    # All rows, in bins of the task's choosing. Without it each row has exactly one label.
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(0))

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

    def over(self, labels: Sequence[str]) -> "Summary":
        """With just these labels, in this order and spelling; those that it lacks get zeros."""
        places = {label: place for place, label in enumerate(labels)}
        rows = [places.get(own, -1) for own in spelt_as(labels, self.labels).values()]
        counts = np.zeros(len(labels) + 1, self.counts.dtype)
        sums = np.zeros((len(labels) + 1, self.sums.shape[1]), self.sums.dtype)
        np.add.at(counts, rows, self.counts)
        np.add.at(sums, rows, self.sums)
        return replace(self, labels=list(labels), counts=counts[:-1], sums=sums[:-1])

    def narrowed(self, width: int) -> "Summary":
        """Of the first `width` features alone, and without the histogram."""
        starts = np.cumsum([0, *range(self.sums.shape[1], 1, -1)])[:width]
        products = np.concatenate([self.products[s : s + width - n] for n, s in enumerate(starts)])
        return Summary(self.labels, self.counts, self.sums[:, :width], products)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        named = {"counts": self.counts, "sums": self.sums, "products": self.products}
        return named | ({"histogram": self.histogram} if len(self.histogram) else {})

    @property
    def rows(self) -> float:
        return self.arrays.get("histogram", self.counts).sum().item()


@dataclass(frozen=True)
class Ridge:
    labels: list[str]
    counts: np.ndarray
    sums: np.ndarray
    weights: np.ndarray  # (features, labels)
    penalty: float
    error: float  # the estimated squared error on new rows, as a share of their targets' squares


def symmetric(triangle: np.ndarray, width: int) -> np.ndarray:
    matrix = np.zeros((width, width))
    matrix[upper(width)] = triangle
    return matrix + np.triu(matrix, 1).T


def solve(summary: Summary) -> Ridge:
    gram = np.zeros((width := summary.sums.shape[1], width))
    gram[upper(width)] = summary.products
    values, vectors = linalg.eigh(gram, lower=False, driver="evd", overwrite_a=True)
    classes = (summary.labels, summary.counts, summary.sums)
    return _ridge(*classes, summary.rows, values.clip(min=0), vectors)


def solve_rows(features: np.ndarray, labels: Sequence[Any]) -> Ridge:
    """The same for rows at hand, and far faster when they are fewer than the features."""
    wide = features.astype(np.float64)
    values, mixes = linalg.eigh(wide @ wide.T, driver="evd")
    kept = values > 1e-9
    vectors = wide.T @ (mixes[:, kept] / np.sqrt(values[kept]))
    return _ridge(*_class_sums(features, labels), len(labels), values[kept], vectors)


def _class_sums(
    features: np.ndarray, labels: Sequence[Any]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    pairs = [(label, row) for row, own in enumerate(labels) for label in listed(own)]
    numbers = {name: n for n, name in enumerate(sorted({label for label, _ in pairs}))}
    classes, rows = np.array([(numbers[x], row) for x, row in pairs], int).reshape(-1, 2).T
    members = sparse.csr_array((np.ones(len(rows)), (classes, rows)), (len(numbers), len(labels)))
    return list(numbers), np.bincount(classes), members @ features


def _ridge(
    labels: list[str],
    counts: np.ndarray,
    sums: np.ndarray,
    rows: float,
    values: np.ndarray,
    vectors: np.ndarray,
) -> Ridge:
    """Choose the penalty by generalised cross-validation, which needs only these sums."""
    aligned, squares = (sums @ vectors).T, max(counts.sum(), 1)
    strengths = (aligned**2).sum(axis=1)

    def error(penalty: float) -> float:
        explained = (strengths * (values + 2 * penalty) / (values + penalty) ** 2).sum()
        leverage = (values / (values + penalty)).sum() / rows
        return float(np.clip((1 - explained / squares) / max(1 - leverage, 1e-3) ** 2, 1e-4, 1))

    penalty = min(reversed(PENALTIES), key=error)
    weights = vectors @ (aligned / (values + penalty)[:, None])
    return Ridge(labels, counts, sums, weights, penalty, error(penalty))


def upper(width: int) -> np.ndarray:
    return ~np.tri(width, k=-1, dtype=bool)
