"""Choose texts that are both uncertain and varied, by variance reduction (Cohn et al. 1996).

The head is a Gaussian process's mean. Each pick is the text whose label, whatever it is, would do
most to lower that process's variance at the texts that are in doubt.
"""

import numpy as np
from scipy.linalg import blas, cholesky, solve_triangular

from textkiln.labelling.quick_model import SETTINGS

CANDIDATES = 10_000
_LEAST_SURE, _MOST_KNOWN = 2500, 3000


def choose(
    vectors: np.ndarray, gaps: np.ndarray | None, known: np.ndarray, count: int
) -> list[int]:
    """Up to `count` places in `vectors`, the most useful first. `known` texts are spoken for.

    `gaps` has a column for each decision about a text, and says how far that is from tipping.
    """
    sharpness = np.float32(SETTINGS.sharpness / max(float(vectors.var(axis=0).sum()), 0.005))
    gaps = np.ones((len(vectors), 1)) if gaps is None else gaps
    doubts = np.exp(-gaps / max(float(np.median(gaps.min(axis=1))), 1e-9)).sum(axis=1)
    places = np.argsort(-doubts, kind="stable")[:_LEAST_SURE]
    vectors, doubts, known = (
        vectors[places],
        doubts[places].astype(np.float32),
        known[-_MOST_KNOWN:],
    )

    def kernel(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.exp(sharpness * np.minimum(one @ other.T - 1, 0), dtype=np.float32)

    covariance = kernel(vectors, vectors)
    if len(known):
        noisy = kernel(known, known) + SETTINGS.penalty * np.eye(len(known), dtype=np.float32)
        explained = solve_triangular(cholesky(noisy, True), kernel(known, vectors), lower=True)
        covariance -= explained.T @ explained
    shared, picks = doubts @ np.square(covariance), list[int]()
    for _ in range(min(count, len(places))):
        variances = covariance.diagonal() + SETTINGS.penalty
        gains = shared / variances
        gains[picks] = -np.inf
        picks.append(pick := int(gains.argmax()))
        # A pick takes one outer product off the covariance, so the sums need not be made again.
        own = covariance[pick] / np.sqrt(variances[pick])
        shared += own * (own * (doubts @ np.square(own)) - 2 * (covariance @ (doubts * own)))
        covariance = blas.sger(-1, own, own, a=covariance.T, overwrite_a=True).T
    return places[picks].tolist()
