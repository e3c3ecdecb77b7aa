"""Sums of features from which ridge regression is solved exactly as if the rows were pooled.

This is Fed3R (Fani et al. 2024).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from textkiln.errors import require
from textkiln.training.labels import class_sums, sorted_classes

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
            names, classes = sorted_classes(labels)
            sums = class_sums(features, classes, len(names))
            products = (features.T @ features)[upper(features.shape[1])]
            return cls(names, np.bincount(classes), sums, products)

        whole = cls.total(one(*block) for block in blocks)
        narrow = (array.astype(np.float32) for array in (whole.sums, whole.products))
        return cls(whole.labels, whole.counts, *narrow)

    @classmethod
    def total(cls, summaries: Iterable["Summary"]) -> Self:
        """Add summaries one at a time. They need not have the same labels."""
        counts: dict[str, float] = {}
        sums: dict[str, np.ndarray] = {}
        products = None
        for summary in summaries:
            if products is None:
                products = np.zeros(len(summary.products))
            products += summary.products
            for label, count, row in zip(summary.labels, summary.counts, summary.sums, strict=True):
                counts[label] = counts.get(label, 0) + count.item()
                sums[label] = sums.get(label, 0) + row.astype(np.float64)
        require(products is not None, "There are no rows to summarise.")
        labels = sorted(counts)
        all_counts, all_sums = (np.array([t[label] for label in labels]) for t in (counts, sums))
        return cls(labels, all_counts, all_sums, np.asarray(products))

    def over(self, labels: Sequence[str]) -> "Summary":
        """With just these labels, in this order; those that it lacks get zeros."""
        places = {label: place for place, label in enumerate(self.labels)}
        rows = [places.get(label, -1) for label in labels]
        counts = np.append(self.counts, 0)[rows]
        sums = np.vstack([self.sums, np.zeros_like(self.sums[:1])])[rows]
        return Summary(list(labels), counts, sums, self.products)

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


def spectrum(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of X'X."""
    width = summary.sums.shape[1]
    gram = np.zeros((width, width))
    gram[upper(width)] = summary.products
    return linalg.eigh(gram, lower=False, driver="evd", overwrite_a=True)


def solve(summary: Summary) -> Ridge:
    values, vectors = spectrum(summary)
    return _ridge(summary.labels, summary.counts, summary.sums, values.clip(min=0), vectors)


def solve_rows(features: np.ndarray, labels: Sequence[str]) -> Ridge:
    """The same for rows at hand, and far faster when they are fewer than the features."""
    names, classes = sorted_classes(labels)
    wide = features.astype(np.float64)
    values, mixes = linalg.eigh(wide @ wide.T, driver="evd")
    kept = values > 1e-9
    vectors = wide.T @ (mixes[:, kept] / np.sqrt(values[kept]))
    sums = class_sums(features, classes, len(names))
    return _ridge(names, np.bincount(classes), sums, values[kept], vectors)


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


def upper(width: int) -> np.ndarray:
    return ~np.tri(width, k=-1, dtype=bool)
