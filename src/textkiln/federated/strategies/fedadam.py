"""FedAdam (Reddi et al. 2021): Adam at the server, with the constants that Flower uses."""

import numpy as np

from textkiln.federated.strategies.base import Strategy

_SLOW_DECAY, _ADAPTIVITY, _LR = 0.99, 1e-3, 0.01


class FedAdam(Strategy):
    adaptive = True

    def change(self, name: str, delta: np.ndarray) -> np.ndarray:
        memory, decay = self.state.memory, self.settings.server_momentum
        first, second = f"first/{name}", f"second/{name}"
        memory[first] = decay * memory.get(first, 0.0) + (1 - decay) * delta
        memory[second] = _SLOW_DECAY * memory.get(second, 0.0) + (1 - _SLOW_DECAY) * delta**2
        # Flower corrects the bias as of one step later than Adam does; results should match it.
        step = 2 + sum(not past["skipped"] for past in self.state.history)
        unbias = np.sqrt(1 - _SLOW_DECAY**step) / (1 - decay**step)
        rate = (self.settings.server_lr or _LR) * unbias
        return rate * memory[first] / (np.sqrt(memory[second]) + _ADAPTIVITY)
