"""Combine a round's updates into one set of weights, in float64 whatever their types."""

from collections.abc import Iterable, Sequence

import numpy as np

from textkiln.federated.weights import Weights


def weighted_mean(updates: Iterable[tuple[Weights, float]]) -> Weights:
    """Holds only the running sum."""
    sums: Weights = {}
    total = 0.0
    for weights, rows in updates:
        total += rows
        for name, array in weights.items():
            weighted = np.multiply(array, rows, dtype=np.float64)
            if name in sums:
                sums[name] += weighted
            else:
                sums[name] = weighted
    return {name: np.asarray(array / total) for name, array in sums.items()}


def middle_mean(updates: Sequence[Weights], share: float) -> Weights:
    """Each value's mean without its extremes. Row counts are ignored, since a site can lie."""
    count = len(updates)
    cut = min(int(share * count), (count - 1) // 2)
    stacks = ((name, [update[name] for update in updates]) for name in updates[0])
    return {n: np.sort(s, axis=0)[cut : count - cut].mean(0, np.float64) for n, s in stacks}
