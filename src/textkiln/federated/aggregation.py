"""Combine a round's updates into one set of weights."""

from typing import Protocol

import numpy as np

from textkiln.federated.weights import Weights


class Aggregate(Protocol):
    def add(self, weights: Weights, rows: int) -> None: ...

    def result(self) -> Weights:
        """In float64, whatever the updates' types."""


class WeightedMean:
    """By row count, holding only the running sum."""

    def __init__(self) -> None:
        self._sums: Weights = {}
        self._rows = 0

    def add(self, weights: Weights, rows: int) -> None:
        self._rows += rows
        for name, array in weights.items():
            weighted = np.multiply(array, rows, dtype=np.float64)
            if name in self._sums:
                self._sums[name] += weighted
            else:
                self._sums[name] = weighted

    def result(self) -> Weights:
        return {name: total / self._rows for name, total in self._sums.items()}


class MiddleMean:
    """Each value's mean without its extremes. Row counts are ignored, since a site can lie."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._updates: list[Weights] = []

    def add(self, weights: Weights, rows: int) -> None:
        self._updates.append(weights)

    def result(self) -> Weights:
        count = len(self._updates)
        cut = min(int(self._share * count), (count - 1) // 2)
        stacks = ((name, [update[name] for update in self._updates]) for name in self._updates[0])
        return {n: np.sort(s, axis=0)[cut : count - cut].mean(0, np.float64) for n, s in stacks}
