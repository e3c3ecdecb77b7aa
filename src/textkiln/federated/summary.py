"""Sums of features from which ridge regression is solved exactly as if the rows were pooled.

This is Fed3R (Fani et al. 2024).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from textkiln.errors import require
from textkiln.training.labels import class_sums

# Cross-validation is unreliable where the fit is almost exact, so the penalties start high.
PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class Summary:
    labels: list[str]
    counts: np.ndarray  # rows of each label
    sums: np.ndarray  # (labels, features)
    products: np.ndarray  # the upper triangle of X'X, row by row

    @classmethod
    def of(cls, blocks: Iterable[tuple[np.ndarray, Sequence[str]]]) -> Self:
        """Summarise (features, labels) blocks, and round to the precision that is sent."""

        def one(features: np.ndarray, labels: Sequence[str]) -> Summary:
            names, classes = number(labels)
            sums = class_sums(features, classes, len(names))
            products = (features.T @ features)[_upper(features.shape[1])]
            return cls(names, np.bincount(classes), sums, products)

        whole = cls.total(one(*block) for block in blocks)
        narrow = (array.astype(np.float32) for array in (whole.sums, whole.products))
        return cls(whole.labels, whole.counts, *narrow)

    @classmethod
    def total(cls, summaries: Iterable["Summary"]) -> Self:
        """Add summaries one at a time. They need not have the same labels."""
        counts: dict[str, int] = {}
        sums: dict[str, np.ndarray] = {}
        products = None
        for summary in summaries:
            if products is None:
                products = np.zeros(len(summary.products))
            products += summary.products
            for label, count, row in zip(summary.labels, summary.counts, summary.sums, strict=True):
                counts[label] = counts.get(label, 0) + int(count)
                sums[label] = sums.get(label, 0) + row.astype(np.float64)
        require(products is not None, "There are no rows to summarise.")
        labels = sorted(counts)
        all_counts, all_sums = (np.array([t[label] for label in labels]) for t in (counts, sums))
        return cls(labels, all_counts, all_sums, np.asarray(products))

    @property
    def size_in_bytes(self) -> int:
        return self.counts.nbytes + self.sums.nbytes + self.products.nbytes


@dataclass(frozen=True)
class Ridge:
    labels: list[str]
    counts: np.ndarray
    weights: np.ndarray  # (features, labels)
    penalty: float
    error: float  # the estimated squared error on a new row


def solve(summary: Summary) -> Ridge:
    width = summary.sums.shape[1]
    gram = np.zeros((width, width))
    gram[_upper(width)] = summary.products
    values, vectors = linalg.eigh(gram, lower=False, driver="evd", overwrite_a=True)
    return _ridge(summary.labels, summary.counts, summary.sums, values.clip(min=0), vectors)


def solve_rows(features: np.ndarray, labels: Sequence[str]) -> Ridge:
    """The same for rows at hand, and far faster when they are fewer than the features."""
    names, classes = number(labels)
    wide = features.astype(np.float64)
    values, mixes = linalg.eigh(wide @ wide.T, driver="evd")
    kept = values > 1e-9
    vectors = wide.T @ (mixes[:, kept] / np.sqrt(values[kept]))
    sums = class_sums(features, classes, len(names))
    return _ridge(names, np.bincount(classes), sums, values[kept], vectors)


def number(labels: Sequence[str]) -> tuple[list[str], np.ndarray]:
    names, classes = np.unique(np.array(labels, object), return_inverse=True)
    return names.tolist(), classes


def _ridge(
    labels: list[str], counts: np.ndarray, sums: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> Ridge:
    """Choose the penalty by generalised cross-validation, which needs only these sums."""
    rows, aligned = counts.sum(), (sums @ vectors).T
    strengths = (aligned**2).sum(axis=1)

    def error(penalty: float) -> float:
        explained = (strengths * (values + 2 * penalty) / (values + penalty) ** 2).sum()
        leverage = (values / (values + penalty)).sum() / rows
        return float(np.clip((1 - explained / rows) / max(1 - leverage, 1e-3) ** 2, 1e-4, 1))

    penalty = min(reversed(PENALTIES), key=error)
    weights = vectors @ (aligned / (values + penalty)[:, None])
    return Ridge(labels, counts, weights, penalty, error(penalty))


def _upper(width: int) -> np.ndarray:
    return ~np.tri(width, k=-1, dtype=bool)
