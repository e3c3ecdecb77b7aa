"""A Gaussian kernel: how near a unit vector is to each of some others."""

from dataclasses import dataclass

import numpy as np

from textkiln.heads.terms.base import Basis


@dataclass(frozen=True)
class Landmarks(Basis):
    """The others are training rows, so a new model never stores these."""

    kind = "landmarks"
    vectors: np.ndarray
    sharpness: float

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        nearness = embeddings @ self.vectors.T
        nearness -= 1
        nearness *= self.sharpness
        return np.exp(nearness, out=nearness)


class Centres(Landmarks):
    """The others are the means of a few rows each, which may be stored."""

    kind = "centres"
