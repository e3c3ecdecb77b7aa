"""Which of several kinds of vector parts the classes best, from noisy class sums of each."""

import math
from collections.abc import Sequence

import numpy as np

from textkiln.federated.plan import Plan
from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.privacy.rows import clipped

_COUNT, _VECTOR = 0.2**0.5, 0.8**0.5  # their parts of a row's length
_GAIN, _DEVIATIONS = 1.1, 1.5  # by which a later kind must be better


def deviation(plan: Plan, noises: float) -> float:
    assert plan.privacy.epsilon
    multiplier = noise_multiplier(plan.privacy.epsilon, plan.privacy.delta)
    return multiplier * math.sqrt(noises * len(plan.candidates) / plan.choice_share)


def noisy_sums(vectors: np.ndarray, targets: np.ndarray, noise: float) -> np.ndarray:
    """Each class's sum, and last its count. One row moves all of it by at most 1."""
    rows = np.pad(_VECTOR * clipped(vectors), ((0, 0), (0, 1)), constant_values=_COUNT)
    return with_noise(clipped(targets).T @ rows, noise).astype(np.float32)


def best(totals: Sequence[np.ndarray], noise: float) -> int:
    """By the share of the vectors' spread that lies between the classes."""
    counts = np.mean([own[:, -1] for own in totals], axis=0).clip(min=max(noise, _COUNT)) / _COUNT
    shares, variances, variance = [], [], (noise / _VECTOR) ** 2
    for sums in (own[:, :-1] / _VECTOR for own in totals):
        centre, width = sums.sum(axis=0) / counts.sum(), sums.shape[1]
        powers = np.square(sums - np.outer(counts, centre)).sum(axis=1)
        powers -= width * variance * (1 - counts / counts.sum())
        spread = counts.sum() * max(1 - centre @ centre, 0.1)
        shares.append((powers / counts).sum() / spread)
        wobble = 2 * width * variance**2 + 4 * variance * powers.clip(min=0)
        variances.append((wobble / counts**2).sum() / spread**2)
    choice = 0
    for number, share in enumerate(shares):
        doubt = _DEVIATIONS * math.sqrt(variances[number] + variances[choice])
        choice = number if share > max(_GAIN * shares[choice], 0) + doubt else choice
    return choice
