"""The coordinates in which a head is solved. They follow from the features' sums and products.

A few thousand waves only roughly stand in for a Gaussian kernel. Most of their error is in its
constant and linear parts, which the embedding gives exactly, so those are taken out of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from textkiln.federated.summary import CONSTANT
from textkiln.federated.tasks.text.summaries import Features
from textkiln.heads.terms.waves import LINEAR_SHARE

# Each part's mean squared length.
_WAVES, _LINEAR, NGRAMS = 0.5, 0.3, 0.2
# Cross-validation is unreliable where the fit is almost exact, so these start high.
PENALTIES = (0.2, 0.6, 2.0, 6.0)
_OFFSET = 1 / CONSTANT**0.5
_LEAST_SPREAD = 1e-4


@dataclass(frozen=True)
class Scaling:
    centre: np.ndarray  # the features' mean, for each unit of the constant
    slopes: np.ndarray  # of the waves, along the embedding's features
    scales: np.ndarray

    @classmethod
    def of(cls, features: Features, rows: np.ndarray) -> Self:
        """From real rows' features, or a factor's."""
        ones, waves = rows[:, -1], features.waves
        centre = np.append(ones @ rows[:, :-1] / (ones @ ones), np.float32(0))
        # By Stein's lemma, a wave's slope is the mean of its derivative.
        cosines, sines = np.split(CONSTANT * centre[: 2 * len(waves.vectors)], 2)
        along = waves.vectors.T * (waves.sharpness**0.5 / LINEAR_SHARE)
        plain = cls(centre, np.hstack([-sines * along, cosines * along]), np.ones_like(centre))
        count = ones @ ones / CONSTANT**2
        spreads = np.square(plain(rows)).sum(axis=0) / count
        scales = np.full_like(centre, _OFFSET)
        for part, share in zip(plain.parts, (_WAVES, _LINEAR, NGRAMS), strict=True):
            weights = np.ones_like(own := spreads[part])
            if share == NGRAMS:  # as IDF would
                weights /= own + (CONSTANT * centre[part]) ** 2 + own.mean() / 2 + 1e-12
                weights /= weights.mean()
            scales[part] = np.sqrt(share * weights / max(own @ weights, _LEAST_SPREAD))
        return cls(centre, plain.slopes, scales)

    @property
    def parts(self) -> tuple[slice, slice, slice]:
        """The waves, the embedding and the n-grams."""
        width, waves = self.slopes.shape
        return slice(waves), slice(waves, waves + width), slice(waves + width, -1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        (waves, linear, _), rows = self.parts, rows - np.outer(rows[:, -1], self.centre)
        rows[:, waves] -= rows[:, linear] @ self.slopes
        rows *= self.scales
        return rows

    def for_features(self, weights: np.ndarray) -> np.ndarray:
        """The weights that give the same scores from the features as they are."""
        (waves, linear, _), weights = self.parts, weights * self.scales[:, None]
        weights[linear] -= self.slopes @ weights[waves]
        weights[-1] -= self.centre @ weights
        return weights
