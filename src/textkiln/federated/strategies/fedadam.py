"""FedAdam (Reddi et al. 2021): Adam at the server, with the constants that Flower uses."""

import numpy as np

from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights

SLOW_DECAY, _ADAPTIVITY, _LR = 0.99, 1e-3, 0.01


class FedAdam(Strategy):
    adaptive = True

    def __init__(self) -> None:
        self.first: Weights = {}
        self.second: Weights = {}

    def server_step(self, name: str, change: np.ndarray) -> np.ndarray:
        decay = self.settings.server_momentum
        self.first[name] = decay * self.first.get(name, 0.0) + (1 - decay) * change
        self.second[name] = self._second_moment(self.second.get(name, 0 * change), change**2)
        rate = (self.settings.server_lr or _LR) * self._unbias()
        return rate * self.first[name] / (np.sqrt(self.second[name]) + _ADAPTIVITY)

    def _second_moment(self, before: np.ndarray, square: np.ndarray) -> np.ndarray:
        return SLOW_DECAY * before + (1 - SLOW_DECAY) * square

    def _unbias(self) -> float:
        # Flower corrects the bias as of one step later than Adam does; results should match it.
        step = 2 + sum(not past["skipped"] for past in self._run.history)
        return np.sqrt(1 - SLOW_DECAY**step) / (1 - self.settings.server_momentum**step)
