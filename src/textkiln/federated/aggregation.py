"""Combine a round's updates into one set of weights."""

import math
from collections.abc import Collection
from typing import Protocol

import numpy as np

from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.settings import Rounds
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


class TrimmedMean:
    """Each value's mean without its extremes. Row counts are ignored, since a site can lie."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._updates: list[Weights] = []

    def add(self, weights: Weights, rows: int) -> None:
        self._updates.append(weights)

    def result(self) -> Weights:
        count = len(self._updates)
        cut = min(int(self._share * count), (count - 1) // 2)
        return {
            name: np.sort([update[name] for update in self._updates], axis=0)[
                cut : count - cut
            ].mean(axis=0, dtype=np.float64)
            for name in self._updates[0]
        }


class PrivateMean:
    """Clipped changes and Gaussian noise, over the number of sites expected (McMahan et al. 2018).

    Each site counts once, whatever its rows. Buffers keep their values: noise could make a variance
    negative.
    """

    def __init__(
        self, start: Weights, parameters: Collection[str], settings: Rounds, sites: int
    ) -> None:
        assert settings.epsilon
        self._start, self._clip, self._expected = start, settings.clip, settings.fraction * sites
        self._sums = {name: np.zeros(start[name].shape) for name in parameters}
        promise = (settings.epsilon, settings.delta, settings.rounds, settings.fraction)
        self._deviation = settings.clip * noise_multiplier(*promise)

    def add(self, weights: Weights, rows: int) -> None:
        """`rows` is how many sites the weights are the mean of."""
        for name, change in clipped_change(weights, self._start, self._sums, self._clip).items():
            self._sums[name] += rows * change

    def result(self) -> Weights:
        return self._start | {
            name: self._start[name] + with_noise(total, self._deviation) / self._expected
            for name, total in self._sums.items()
        }


def clipped_change(new: Weights, old: Weights, names: Collection[str], clip: float) -> Weights:
    changes = {name: np.subtract(new[name], old[name], dtype=np.float64) for name in names}
    norm = math.sqrt(sum(float(np.vdot(change, change)) for change in changes.values()))
    return changes if norm <= clip else {name: c * (clip / norm) for name, c in changes.items()}


def aggregate_for(settings: Rounds) -> Aggregate:
    if settings.strategy == "median":
        return TrimmedMean(0.5)
    return TrimmedMean(settings.trim) if settings.strategy == "trimmed-mean" else WeightedMean()
