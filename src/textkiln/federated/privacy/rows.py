"""Summaries that protect each row, and a linear classifier from their noisy total."""

import math
from dataclasses import dataclass

import numpy as np

from textkiln.federated.privacy.directions import (
    centred,
    main_directions,
    noise_edge,
    own_lead,
    pulled_means,
    shrunk,
)
from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.summary import Summary, symmetric, upper
from textkiln.federated.weights import Weights

# Shares of the budget, which add up to 1. Class means matter most.
_COUNTS, _SUMS, _PRODUCTS = 0.03, 0.7, 0.27
_DOUBT = 1.3  # Fitted to held-out rows of several data sets.


def clipped(rows: np.ndarray, norm: float = 1.0) -> np.ndarray:
    """No row is longer than `norm` afterwards, whatever it held."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
        return np.nan_to_num(rows * (norm / np.maximum(lengths, norm)), posinf=0, neginf=0)


def triangle_spread(width: int) -> np.ndarray:
    """A value off the diagonal stands for two in the matrix, so it needs half the variance."""
    return np.where(np.eye(width, dtype=bool), 1, 0.5**0.5)[upper(width)]


@dataclass(frozen=True)
class RowPrivacy:
    epsilon: float
    delta: float
    norm: float  # that no row's features exceed

    def protect(self, summary: Summary, sharers: int = 1) -> Summary:
        """Add one site's part of the noise. It must be of clipped features, over public labels."""
        counts, sums, products = self._deviations(1 / sharers)
        spread = products * triangle_spread(summary.sums.shape[1])
        return Summary(
            summary.labels,
            with_noise(summary.counts, counts),
            with_noise(summary.sums, sums).astype(np.float32),
            with_noise(summary.products, spread).astype(np.float32),
        )

    def solve(self, total: Summary, noises: float, anchors: np.ndarray) -> Weights:
        """The weights and bias of the nearest class mean, whitened as far as the noise allows.

        Their scores are log odds. The total holds `noises` times the variance that is needed.
        """
        count_noise, sum_noise, product_noise = self._deviations(noises)
        counts, width = total.counts.clip(min=max(1, count_noise)), total.sums.shape[1]
        rows, edge = counts.sum(), noise_edge(product_noise, width)
        centre = total.sums.sum(axis=0) / rows
        moments = symmetric(total.products, width) - rows * np.outer(centre, centre)
        spreads, directions = main_directions(moments, edge, anchors)
        means = (total.sums / counts[:, None] - centre) @ directions
        means = pulled_means(means, counts, sum_noise, centred(anchors) @ directions, spreads)
        slopes = means / (spreads + edge / 2 + self.norm**2)
        # Were the classes Gaussian, log odds would be a score's gap over its variance.
        whole = max(self.norm**2 - centre @ centre, 0.01 * self.norm**2)
        variance = counts @ (slopes**2 @ spreads) * whole / spreads.sum()
        gap = counts @ (means * slopes).sum(axis=1)
        scale = gap / max(variance, 1e-30) / (_DOUBT * math.log(len(counts) + 3))
        weights = scale * directions @ slopes.T
        bias = -scale * (means * slopes).sum(axis=1) / 2 - centre @ weights
        lead = own_lead(scale * (means @ slopes.T - (means * slopes).sum(axis=1) / 2), counts)
        centre = shrunk(centre / self.norm, sum_noise * len(counts) ** 0.5 / rows / self.norm)
        return {"weights": weights, "bias": bias, "centre": centre, "lead": lead}

    def _deviations(self, noises: float) -> tuple[float, float, float]:
        scale = noise_multiplier(self.epsilon, self.delta) * math.sqrt(noises)
        return (
            scale / math.sqrt(_COUNTS),
            scale * self.norm / math.sqrt(_SUMS),
            scale * self.norm**2 / math.sqrt(_PRODUCTS),
        )
