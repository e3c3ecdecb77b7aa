"""Differential privacy for each site: clipped updates, and noise on their mean."""

import math
from collections.abc import Collection

import numpy as np

from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights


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
