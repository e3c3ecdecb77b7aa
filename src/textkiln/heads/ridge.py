"""Ridge regression on a Gaussian kernel of embeddings plus sparse n-gram features."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from textkiln.heads.terms.kernel import Landmarks

_BLOCK = 1024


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
