"""Summaries that protect each row, and ridge regression from their noisy total."""

import math
from dataclasses import dataclass

import numpy as np

from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.summary import Ridge, Summary, spectrum, upper

# Shares of the budget, which add up to 1. Class means matter most.
_COUNTS, _SUMS, _PRODUCTS = 0.03, 0.7, 0.27


@dataclass(frozen=True)
class RowPrivacy:
    epsilon: float
    delta: float
    norm: float  # that no row's features exceed
    sharers: int = 1  # the fewest summaries that are ever seen added up

    def clip(self, features: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
        return np.nan_to_num(features * (self.norm / np.maximum(lengths, self.norm)))

    def protect(self, summary: Summary) -> Summary:
        """Add one site's noise. The summary must be of clipped features, over public labels."""
        counts, sums, products = self._deviations(sites=1)
        width = summary.sums.shape[1]
        # A value off the diagonal stands for two in the matrix, whose norm is what is bounded.
        spread = np.where(np.eye(width, dtype=bool), 1, 0.5**0.5)[upper(width)]
        return Summary(
            summary.labels,
            with_noise(summary.counts, counts),
            with_noise(summary.sums, sums).astype(np.float32),
            with_noise(summary.products, products * spread).astype(np.float32),
        )

    def solve(self, total: Summary, sites: int) -> Ridge:
        """Noise spreads eigenvalues up to a known edge. Keep those past it; penalise by as much."""
        count_noise, sum_noise, product_noise = self._deviations(sites)
        seen, vectors = spectrum(total)
        edge = product_noise * math.sqrt(2 * len(seen))
        values = np.where(seen > edge, (seen + np.sqrt((seen**2 - edge**2).clip(min=0))) / 2, 0)
        penalty = edge + self.norm**2
        aligned = (total.sums @ vectors).T
        counts = total.counts.clip(min=max(1, count_noise))
        signal = (aligned**2 - sum_noise**2).sum(axis=1) / (values + penalty)
        explained = float(np.clip(signal.sum() / counts.sum(), 0.01, 1))
        weights = vectors @ (aligned / (values + penalty)[:, None])
        return Ridge(total.labels, counts, weights, penalty, 1 - explained)

    def _deviations(self, sites: int) -> tuple[float, float, float]:
        scale = noise_multiplier(self.epsilon, self.delta) * math.sqrt(sites / self.sharers)
        return (
            scale / math.sqrt(_COUNTS),
            scale * self.norm / math.sqrt(_SUMS),
            scale * self.norm**2 / math.sqrt(_PRODUCTS),
        )
