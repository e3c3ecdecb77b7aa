"""Recover what can be recovered from noisy second moments and class sums.

This only works on what has been released already, so it costs no privacy. `anchors` are public
guesses at the classes' means, such as their names' embeddings, with zeros where there is none.
"""

import math

import numpy as np
from scipy import linalg

_ANCHOR_WEIGHT = 0.4
_LEAST_SIGNAL = 0.1  # as a share of the noise, which can hide a weak signal altogether


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def noise_edge(deviation: float, width: int) -> float:
    """The largest eigenvalue that noise alone would give."""
    return deviation * math.sqrt(2 * width)


def centred(anchors: np.ndarray) -> np.ndarray:
    given = anchors.any(axis=1, keepdims=True)
    return given * (anchors - anchors.sum(axis=0) / max(given.sum(), 1))


def main_directions(
    moments: np.ndarray, edge: float, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Spreads and directions, widest first. Where noise rules, those of the anchors come first."""
    _, lengths, axes = linalg.svd(unit(centred(anchors)), full_matrices=False)
    leaning = _ANCHOR_WEIGHT * edge * (axes.T * lengths) @ axes
    directions = linalg.eigh(moments + leaning)[1][:, ::-1]
    spreads = np.einsum("ij,ij->j", directions, moments @ directions)
    return spreads.clip(min=max(edge / 2, 1e-4 * spreads.max(), 1e-9)), directions


def pulled_means(
    means: np.ndarray, counts: np.ndarray, noise: float, anchors: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """Pull each mean towards its anchor, the more so the more of it is noise (empirical Bayes).

    `noise` is that on a class's sum. Classes are taken to differ most where `spreads` are widest.
    """
    if not noise:
        return means
    trust, variance = counts**2 / (counts**2).sum(), (noise / counts[:, None]) ** 2
    agreement = trust @ (means * anchors).sum(axis=1)
    guesses = anchors * max(agreement, 0) / max(trust @ (anchors**2).sum(axis=1), 1e-12)
    rest, typical = means - guesses, (trust @ variance).item()
    signal = max(trust @ (rest**2).mean(axis=1) - typical, _LEAST_SIGNAL * typical)
    signals = signal * spreads / spreads.mean()
    return guesses + rest * signals / (signals + variance)


def shrunk(mean: np.ndarray, noise: float) -> np.ndarray:
    """James-Stein: from few rows, a noisy mean would be a worse centre than none."""
    return mean * max(0, 1 - len(mean) * noise**2 / max(mean @ mean, 1e-12))


def own_lead(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How far a row's own class scores above the average one, from each class mean's `scores`."""
    return np.array([np.average(scores.diagonal() - scores.mean(axis=1), weights=counts)])
