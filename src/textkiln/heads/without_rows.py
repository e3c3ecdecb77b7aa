"""The exact solution is a sum over the rows' embeddings. These bases stand in for it when stored.

Waves err more the more rows there are, and centres less, so each takes its own range.
"""

import numpy as np
from scipy import linalg

from textkiln.heads.head import Term
from textkiln.heads.ridge import Solution
from textkiln.heads.terms.kernel import Centres
from textkiln.heads.terms.waves import Waves, directions

_ROWS_FOR_WAVES = 2048
# Fewer waves cost accuracy, and more cost time in predicting.
_WAVES_PER_DIMENSION, _MOST_WAVES, _MOST_WEIGHTS = 64, 16_384, 16_000_000
_WAVE_PENALTY, _CENTRE_PENALTY = 0.03, 0.01
_ENOUGH_CENTRES, _CANDIDATES = 4096, 32_768
_BLOCK = 512


def without_rows(exact: Solution, distinct: np.ndarray, size: int) -> Term:
    """Fitted to give the same scores at the `distinct` rows. A centre is of `size` of them."""
    rows, sharpness = exact.basis.vectors[distinct], exact.basis.sharpness
    scores = np.vstack([exact.basis(rows[block]) @ exact.weights for block in _blocks(rows)])
    if len(rows) <= _ROWS_FOR_WAVES:
        return _on_waves(rows, scores, sharpness)
    seeds = np.random.default_rng(0).permutation(len(rows))
    basis = Centres(centres(rows, seeds, size), sharpness)
    return Term(basis, _on_centres(rows, scores, basis))


def _on_centres(rows: np.ndarray, scores: np.ndarray, basis: Centres) -> np.ndarray:
    gram = np.asfortranarray(_CENTRE_PENALTY * basis(basis.vectors), np.float64)
    sums = np.zeros((len(gram), scores.shape[1]))
    for block in _blocks(rows):
        features = basis(rows[block]).astype(np.float64)
        gram = linalg.blas.dsyrk(1, features.T, 1, gram, overwrite_c=True)
        sums += features.T @ scores[block]
    return _solved(gram, 1e-5, sums).astype(np.float32)


def _on_waves(rows: np.ndarray, scores: np.ndarray, sharpness: float) -> Term:
    width = rows.shape[1]
    count = min(_WAVES_PER_DIMENSION * width, _MOST_WAVES, _MOST_WEIGHTS // (2 * scores.shape[1]))
    # Rounded, so that they are stored in half the room.
    basis = Waves(directions(width, count).astype(np.float16).astype(np.float32), sharpness)
    features = np.zeros((len(rows), 2 * count + width), np.float32)
    for block in _blocks(rows):
        # The kernel has no linear part, so the embedding itself gets no weight.
        features[block, :-width] = basis(rows[block])[:, :-width]
    return Term(basis, features.T @ _solved(features @ features.T, _WAVE_PENALTY, scores))


def centres(rows: np.ndarray, seeds: np.ndarray, size: int) -> np.ndarray:
    """Means of a seed row and its nearest ones, and random draws to make up their number.

    The draws are from a Gaussian with the rows' covariance. They let a few rows have their say
    among neighbours of another class.
    """
    rng = np.random.default_rng(0)
    others = rng.permutation(len(rows))[:_CANDIDATES]
    kept = np.union1d(seeds, others)
    means = rows[kept[near_groups(rows[kept], np.searchsorted(kept, seeds), size)]].mean(axis=1)
    some, wanted = rows[others[:_ENOUGH_CENTRES]], min(2 * len(seeds), _ENOUGH_CENTRES)
    mixes = rng.standard_normal((max(wanted - len(means), 0), len(some)), np.float32)
    middle = some.mean(axis=0)
    found = np.vstack([means, middle + mixes @ (some - middle) / len(some) ** 0.5])
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def near_groups(rows: np.ndarray, seeds: np.ndarray, size: int) -> np.ndarray:
    """No row is in two, or the rows could be solved for. So a seed that is taken has none."""
    free, groups = np.ones(len(rows), bool), list[np.ndarray]()
    for block in _blocks(seeds):
        own = seeds[block][free[seeds[block]]]
        for seed, nearness in zip(own, rows[own] @ rows.T, strict=True):
            if free[seed] and len(rows) >= (len(groups) + 1) * size:
                order = np.argpartition(np.where(free, -nearness, np.inf), size - 1)
                groups.append(order[:size].copy())
                free[groups[-1]] = False
    return np.array(groups)


def _blocks(rows: np.ndarray) -> list[slice]:
    return [slice(at, at + _BLOCK) for at in range(0, len(rows), _BLOCK)]


def _solved(upper: np.ndarray, penalty: float, targets: np.ndarray) -> np.ndarray:
    upper[np.diag_indices(len(upper))] += penalty
    return linalg.cho_solve(linalg.cho_factor(upper, overwrite_a=True), targets)
