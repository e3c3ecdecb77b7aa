"""Ridge regression on a Gaussian kernel of embeddings plus sparse n-gram features."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from textkiln.heads.head import Landmarks

_BLOCK = 1024
_ITERATIONS = 40
_TOLERANCE = 0.003


@dataclass(frozen=True)
class Problem:
    embeddings: np.ndarray
    ngrams: sparse.csr_array
    targets: np.ndarray
    sharpness: float
    penalty: float
    row_weights: np.ndarray | float = 1.0


@dataclass(frozen=True)
class Solution:
    basis: Landmarks
    weights: np.ndarray
    ngram_weights: np.ndarray
    unseen_scores: np.ndarray  # for each row asked about, from a fit that leaves it out


def solve_exactly(
    problem: Problem, asked: np.ndarray, groups: np.ndarray | None = None
) -> Solution:
    """Every row is a landmark, and leave-one-out scores come from the same factorisation.

    Asked rows with the same number in `groups` are left out together.
    """
    basis = Landmarks(problem.embeddings, problem.sharpness)
    kernel = basis(problem.embeddings)
    _add_lower_products(kernel, problem.ngrams)
    kernel[np.diag_indices(len(kernel))] += problem.penalty / problem.row_weights
    # The transpose is in LAPACK's order, so the kernel is factorised where it lies.
    upper, _ = linalg.cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve((upper, False), problem.targets, check_finite=False)
    picks = np.zeros((len(kernel), len(asked)), np.float32, order="F")
    picks[asked, np.arange(len(asked))] = 1
    picks = linalg.solve_triangular(upper, picks, "T", overwrite_b=True, check_finite=False)
    inverse_diagonal = np.einsum("ij,ij->j", picks, picks)
    unseen = problem.targets[asked] - weights[asked] / inverse_diagonal[:, None]
    for group in () if groups is None else np.flatnonzero(np.bincount(groups) > 1):
        places = np.flatnonzero(groups == group)
        block = picks[:, places].astype(np.float64)
        rows = asked[places]
        unseen[places] = problem.targets[rows] - np.linalg.solve(block.T @ block, weights[rows])
    return Solution(basis, weights, problem.ngrams.T @ weights, unseen)


def _add_lower_products(kernel: np.ndarray, ngrams: sparse.csr_array) -> None:
    """Add the rows' dot products on and below the diagonal; common n-grams go faster dense."""
    frequency = np.bincount(ngrams.indices, minlength=ngrams.shape[1])
    common = frequency > 0.03 * len(kernel)
    dense, rare = ngrams[:, common].toarray(), ngrams[:, ~common]
    for start in range(0, len(kernel), _BLOCK):
        end = start + _BLOCK
        kernel[start:end, :end] += dense[start:end] @ dense[:end].T
        kernel[start:end, :end] += (rare[start:end] @ rare[:end].T).toarray()


def solve_with_landmarks(problem: Problem, asked: np.ndarray, landmarks: np.ndarray) -> Solution:
    """Nyström features and conjugate gradients: time and memory are linear in the rows."""
    basis = Landmarks(problem.embeddings[landmarks], problem.sharpness)
    identity = np.eye(len(landmarks), dtype=np.float32)
    # The small addition keeps duplicate landmarks from making the kernel singular.
    lower = linalg.cholesky(basis(basis.vectors) + 0.01 * identity, lower=True)
    features = np.empty((len(problem.embeddings), len(landmarks)), np.float32)
    gram = problem.penalty * identity
    all_rows = (np.ones(len(features)) * problem.row_weights).astype(np.float32)
    for start in range(0, len(features), 4 * _BLOCK):
        rows = slice(start, start + 4 * _BLOCK)
        nearness = basis(problem.embeddings[rows])
        features[rows] = linalg.solve_triangular(lower, nearness.T, lower=True).T
        weighted = features[rows] * np.sqrt(all_rows[rows, None])
        gram += weighted.T @ weighted
    system = _System(problem, features, np.linalg.inv(gram))

    without_asked = all_rows.copy()
    without_asked[asked] = 0
    start_at = np.zeros((len(landmarks) + problem.ngrams.shape[1], problem.targets.shape[1]))
    first = system.solve(without_asked, start_at.astype(np.float32))
    dense, ngram_weights = np.split(system.solve(all_rows, first), [len(landmarks)])
    weights = linalg.solve_triangular(lower, dense, "T", lower=True)
    return Solution(basis, weights, ngram_weights, system.scores(first)[asked])


class _System:
    """The normal equations for the dense weights stacked on the n-gram weights."""

    def __init__(self, problem: Problem, features: np.ndarray, dense_inverse: np.ndarray) -> None:
        self._problem, self._features, self._dense_inverse = problem, features, dense_inverse
        self._split = features.shape[1]
        squares = problem.ngrams.power(2).sum(axis=0)
        self._ngram_diagonal = (squares + problem.penalty)[:, None]

    def scores(self, weights: np.ndarray) -> np.ndarray:
        dense, ngram = weights[: self._split], weights[self._split :]
        return self._features @ dense + self._problem.ngrams @ ngram

    def solve(self, row_weights: np.ndarray, weights: np.ndarray) -> np.ndarray:
        def gather(values: np.ndarray) -> np.ndarray:
            values = values * row_weights[:, None]
            return np.vstack([self._features.T @ values, self._problem.ngrams.T @ values])

        def apply(vector: np.ndarray) -> np.ndarray:
            return gather(self.scores(vector)) + self._problem.penalty * vector

        wanted = gather(self._problem.targets)
        enough = _TOLERANCE**2 * _dots(wanted, self._precondition(wanted)).sum()
        residual = wanted - apply(weights)
        direction = self._precondition(residual)
        size = _dots(residual, direction)
        for _ in range(_ITERATIONS):
            if size.sum() <= enough:
                break
            moved = apply(direction)
            step = size / _dots(direction, moved)
            weights = weights + step * direction
            residual -= step * moved
            scaled = self._precondition(residual)
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / previous * direction
        return weights

    def _precondition(self, vector: np.ndarray) -> np.ndarray:
        dense, ngram = vector[: self._split], vector[self._split :]
        return np.vstack([self._dense_inverse @ dense, ngram / self._ngram_diagonal])


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.maximum(np.einsum("ij,ij->j", left, right), 1e-30)
