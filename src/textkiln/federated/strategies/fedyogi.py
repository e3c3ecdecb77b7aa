"""FedYogi (Reddi et al. 2021): as FedAdam, with a second moment that changes by addition."""

import numpy as np

from textkiln.federated.strategies.fedadam import SLOW_DECAY, FedAdam


class FedYogi(FedAdam):
    def _second_moment(self, before: np.ndarray, square: np.ndarray) -> np.ndarray:
        return before - (1 - SLOW_DECAY) * square * np.sign(before - square)

    def _unbias(self) -> float:
        return 1.0
