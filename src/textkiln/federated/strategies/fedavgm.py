"""FedAvgM (Hsu et al. 2019): momentum at the server."""

import numpy as np

from textkiln.federated.strategies.base import Strategy
from textkiln.federated.weights import Weights


class FedAvgM(Strategy):
    def __init__(self) -> None:
        self.first: Weights = {}

    def server_step(self, name: str, change: np.ndarray) -> np.ndarray:
        self.first[name] = self.settings.server_momentum * self.first.get(name, 0.0) + change
        return super().server_step(name, self.first[name])
