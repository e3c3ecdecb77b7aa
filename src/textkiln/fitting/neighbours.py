"""Each of some unit vectors' nearest ones among them."""

import numpy as np

_BLOCK = 1024


def nearest(vectors: np.ndarray, count: int) -> np.ndarray:
    """(vectors, count + 1) places, in no order. A vector's own is one of them."""
    blocks = np.split(vectors, range(_BLOCK, len(vectors), _BLOCK))
    return np.vstack(
        [np.argpartition(-b @ vectors.T, count)[:, : count + 1].copy() for b in blocks]
    )
