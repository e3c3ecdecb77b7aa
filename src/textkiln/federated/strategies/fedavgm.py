"""FedAvgM (Hsu et al. 2019): momentum at the server."""

import numpy as np

from textkiln.federated.strategies.base import Strategy


class FedAvgM(Strategy):
    def change(self, name: str, delta: np.ndarray) -> np.ndarray:
        memory, key = self.state.memory, f"first/{name}"
        memory[key] = self.settings.server_momentum * memory.get(key, 0.0) + delta
        return super().change(name, memory[key])
