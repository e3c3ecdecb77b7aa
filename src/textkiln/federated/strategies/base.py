"""The server optimiser: from a round's combined update to the next global weights."""

from collections.abc import Collection

import numpy as np

from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights

# Flower's FedAdam has these too.
_SECOND_MOMENT_DECAY = 0.99
_ADAPTIVITY = 1e-3
_ADAM_LR = 0.01


def server_step(
    weights: Weights,
    combined: Weights,
    parameters: Collection[str],
    memory: Weights,
    settings: Rounds,
    number: int,
) -> Weights:
    """Return the new weights, and update `memory`. `number` counts the steps, from 1.

    Buffers, such as BatchNorm's statistics, just take the combined value: momentum could make a
    variance negative.
    """
    stepped = {}
    for name, old in weights.items():
        new = combined[name]
        if name in parameters:
            new = old + _change(name, new - old, memory, settings, number)
        stepped[name] = np.asarray(new if old.dtype.kind == "f" else np.rint(new), old.dtype)
    return stepped


def _change(
    name: str, delta: np.ndarray, memory: Weights, settings: Rounds, number: int
) -> np.ndarray:
    decay, first, second = settings.server_momentum, f"first/{name}", f"second/{name}"
    if settings.strategy == "fedavgm":
        delta = memory[first] = decay * memory.get(first, 0.0) + delta
    elif settings.strategy == "fedadam":
        slow = _SECOND_MOMENT_DECAY
        memory[first] = decay * memory.get(first, 0.0) + (1 - decay) * delta
        memory[second] = slow * memory.get(second, 0.0) + (1 - slow) * delta**2
        # Flower corrects the bias as of one step later than Adam does; results should match it.
        unbias = np.sqrt(1 - slow ** (number + 1)) / (1 - decay ** (number + 1))
        rate = (settings.server_lr or _ADAM_LR) * unbias
        return rate * memory[first] / (np.sqrt(memory[second]) + _ADAPTIVITY)
    return delta if settings.server_lr is None else settings.server_lr * delta
