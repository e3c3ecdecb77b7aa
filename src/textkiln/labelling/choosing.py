"""Choose texts that are both uncertain and varied, by uncertainty herding (Bae et al. 2024).

Each pick is the text that is near to most uncertainty that no known text is near to yet.
"""

import numpy as np

CANDIDATES = 10_000
_LEAST_SURE = 2500
_SOFTNESS = 0.5  # as a share of the usual margin
_SHARPNESS = 1.5
_BLOCK = 1024


def choose(
    vectors: np.ndarray, margins: np.ndarray | None, known: np.ndarray, count: int
) -> list[int]:
    """Up to `count` places in `vectors`, the most useful first. `known` texts are spoken for."""
    sharpness = np.float32(_SHARPNESS / max(float(vectors.var(axis=0).sum()), 0.005))
    if margins is None:
        margins = np.ones(len(vectors))
    places = np.argsort(margins, kind="stable")[:_LEAST_SURE]
    doubts = np.exp(-margins[places] / max(_SOFTNESS * float(np.median(margins)), 1e-9))
    vectors, doubts = vectors[places], doubts.astype(np.float32)

    def nearness(others: np.ndarray) -> np.ndarray:
        return np.exp(sharpness * (others @ vectors.T - 1))

    kernel, covered = nearness(vectors), np.zeros(len(vectors), np.float32)
    for start in range(0, len(known), _BLOCK):
        covered = np.maximum(covered, nearness(known[start : start + _BLOCK]).max(axis=0))
    gains, picks = doubts @ np.maximum(kernel - covered[:, None], 0), []
    for _ in range(min(count, len(places))):
        picks.append(pick := int(gains.argmax()))
        # Only the texts that the pick is now the nearest to change anyone's gain.
        nearer = np.flatnonzero(kernel[pick] > covered)
        before, after = covered[nearer, None], kernel[pick, nearer, None]
        gains -= doubts[nearer] @ (kernel[nearer].clip(before, after) - before)
        covered[nearer], gains[pick] = after[:, 0], -np.inf
    return places[picks].tolist()
