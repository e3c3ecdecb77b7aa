"""Random Fourier features, which stand in for a Gaussian kernel and need no training rows."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from textkiln.heads.terms.base import Basis

LINEAR_SHARE = 0.3  # Stored models and site summaries depend on it.
_WAVES_PER_BLOCK = 1024


@dataclass(frozen=True)
class Waves(Basis):
    """A cosine and a sine along each of the `vectors`, and then the embedding itself."""

    kind = "waves"
    vectors: Any
    sharpness: float

    def __call__(self, embeddings: Any, library: Any = np) -> Any:
        """Works on torch's tensors too, given torch as the `library`."""
        angles = embeddings @ self.vectors.T * self.sharpness**0.5
        scale = max(len(self.vectors), 1) ** -0.5
        waves = [library.cos(angles) * scale, library.sin(angles) * scale]
        return library.hstack([*waves, embeddings * LINEAR_SHARE])

    def weighted(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A few waves at a time, which stay in the processor's cache."""
        count, scaled = len(self.vectors), embeddings * self.sharpness**0.5
        cosines, sines, linear = np.split(weights, [count, 2 * count])
        total = np.zeros((len(embeddings), weights.shape[1]), np.result_type(scaled, weights))
        for at in range(0, count, _WAVES_PER_BLOCK):
            own = slice(at, at + _WAVES_PER_BLOCK)
            angles = scaled @ self.vectors[own].T
            total += np.cos(angles) @ cosines[own] + np.sin(angles, out=angles) @ sines[own]
        return total * max(count, 1) ** -0.5 + embeddings * LINEAR_SHARE @ linear


@lru_cache(maxsize=4)
def directions(width: int, count: int) -> np.ndarray:
    """Orthogonal ones (Yu et al. 2016). RandomState's stream never changes."""
    rng, blocks = np.random.RandomState(0), []
    for _ in range(math.ceil(count / width)):
        turned, triangle = np.linalg.qr(rng.standard_normal((width, width)))
        lengths = np.sqrt(rng.chisquare(width, (width, 1)))
        blocks.append(turned * np.sign(triangle.diagonal()) * lengths)
    return np.vstack(blocks)[:count].astype(np.float32)
