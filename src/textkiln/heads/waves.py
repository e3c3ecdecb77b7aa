"""Directions for random Fourier features, which are the same whatever the rows."""

import math
from functools import lru_cache

import numpy as np


@lru_cache(maxsize=4)
def directions(width: int, count: int) -> np.ndarray:
    """Orthogonal ones (Yu et al. 2016). RandomState's stream never changes."""
    rng, blocks = np.random.RandomState(0), []
    for _ in range(math.ceil(count / width)):
        turned, triangle = np.linalg.qr(rng.standard_normal((width, width)))
        lengths = np.sqrt(rng.chisquare(width, (width, 1)))
        blocks.append(turned * np.sign(triangle.diagonal()) * lengths)
    return np.vstack(blocks)[:count].astype(np.float32)
