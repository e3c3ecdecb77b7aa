"""The same ridge regression for many rows, in time and memory that grow in step with them.

The kernel is seen through some landmarks (Nyström), and is worked out afresh a block at a time in
each step of conjugate gradients, as in Falkon (Rudi et al. 2017).
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from textkiln.heads.ridge import Problem, Solution
from textkiln.heads.terms.kernel import Centres

_BLOCK = 1024
_COMMON_NGRAMS = 1024
_ROWS_TO_PRECONDITION = 16_384
_STEPS, _FURTHER_STEPS = 16, 4
_TOLERANCE = 0.003


def solve_with_landmarks(problem: Problem, asked: np.ndarray, landmarks: np.ndarray) -> Solution:
    all_rows = (np.ones(len(problem.targets)) * problem.row_weights).astype(np.float32)
    without_asked = all_rows.copy()
    without_asked[asked] = 0
    system = _System(problem, landmarks, without_asked)
    start = np.zeros((len(landmarks) + problem.ngrams.shape[1], problem.targets.shape[1]))
    found = system.solve(without_asked, start.astype(np.float32), _STEPS)
    weights, ngram_weights = system.unpacked(found)
    scores = problem.ngrams[asked] @ ngram_weights
    for at in range(0, len(asked), _BLOCK):
        scores[at : at + _BLOCK] += (
            system.basis(problem.embeddings[asked[at : at + _BLOCK]]) @ weights
        )
    if len(asked):
        weights, ngram_weights = system.unpacked(system.solve(all_rows, found, _FURTHER_STEPS))
    return Solution(system.basis, weights, ngram_weights, scores)


class _System:
    """The normal equations, for weights stacked as landmarks, common n-grams and rare ones.

    The first two overlap much, so they are preconditioned together, and multiplied dense.
    """

    def __init__(self, problem: Problem, landmarks: np.ndarray, row_weights: np.ndarray) -> None:
        self._problem, ngrams = problem, problem.ngrams
        self.basis = Centres(landmarks, problem.sharpness)
        kernel = self.basis(self.basis.vectors)
        # The small addition keeps duplicate landmarks from making the kernel singular.
        kernel[np.diag_indices(len(kernel))] += 0.01
        self._lower = linalg.cholesky(kernel, lower=True, overwrite_a=True, check_finite=False)
        self._order = np.argsort(
            -np.bincount(ngrams.indices, minlength=ngrams.shape[1]), kind="stable"
        )
        common, rare = np.split(self._order, [_COMMON_NGRAMS])
        self._split = len(landmarks) + len(common)
        self._blocks, squares = [], np.zeros(len(rare), np.float32)
        for at in range(0, ngrams.shape[0], _BLOCK):
            block = ngrams[at : at + _BLOCK]
            own = block[:, rare]
            squares += own.power(2).sum(axis=0)
            # Only the columns in use, or each block would cost as much as all the weights.
            used = np.unique(own.indices)
            self._blocks.append((block[:, common], own[:, used], used))
        self._rare_diagonal = (squares + problem.penalty)[:, None]
        self._factor = self._dense_factor(row_weights)

    def unpacked(self, stacked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        dense, ngram = np.split(stacked, [len(self._lower)])
        return self._whitened(dense, "T"), ngram[np.argsort(self._order)]

    def solve(self, row_weights: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
        residual = -self._gradient(weights, row_weights, self._problem.targets)
        direction = self._precondition(residual)
        size = _dots(residual, direction)
        enough = _TOLERANCE**2 * np.square(self._problem.targets).sum()
        for _ in range(steps):
            if size.sum() <= enough:
                break
            moved = self._gradient(direction, row_weights)
            step = size / _dots(direction, moved)
            weights = weights + step * direction
            residual -= step * moved
            scaled = self._precondition(residual)
            size, previous = _dots(residual, scaled), size
            direction = scaled + size / previous * direction
        return weights

    def _gradient(
        self, stacked: np.ndarray, row_weights: np.ndarray, targets: np.ndarray | None = None
    ) -> np.ndarray:
        edges = [len(self._lower), self._split]
        dense, common, rare = np.split(stacked, edges)
        dense, total = self._whitened(dense, "T"), np.zeros_like(stacked)
        for_dense, for_common, for_rare = np.split(total, edges)
        for rows, (own_common, own_rare, used) in zip(self._slices(), self._blocks, strict=True):
            nearness, own_common = self.basis(self._problem.embeddings[rows]), own_common.toarray()
            errors = nearness @ dense + own_common @ common + own_rare @ rare[used]
            errors -= 0 if targets is None else targets[rows]
            errors *= row_weights[rows, None]
            for_dense += nearness.T @ errors
            for_common += own_common.T @ errors
            for_rare[used] += own_rare.T @ errors
        for_dense[:] = self._whitened(for_dense)
        return total + self._problem.penalty * stacked

    def _dense_factor(self, row_weights: np.ndarray) -> tuple[np.ndarray, bool]:
        """From rows spread evenly over the table, which may be sorted by class."""
        problem, count = self._problem, len(self._problem.targets)
        every = -(-count // _ROWS_TO_PRECONDITION)
        scales = np.sqrt(every * row_weights)
        gram = np.zeros((self._split, self._split), np.float32, order="F")
        rows, common = np.arange(0, count, every), self._order[:_COMMON_NGRAMS]
        for own in np.split(rows, range(2 * _BLOCK, len(rows), 2 * _BLOCK)):
            whitened = self._whitened(self.basis(problem.embeddings[own]).T)
            features = (
                np.vstack([whitened, problem.ngrams[own][:, common].toarray().T]) * scales[own]
            )
            gram = linalg.blas.ssyrk(1, features, 1, gram, overwrite_c=True)
        # A sample misses some directions, and must not make them look cheap to move in.
        gram[np.diag_indices(len(gram))] += problem.penalty * every + 1e-6 * gram.diagonal().max()
        return linalg.cho_factor(gram, overwrite_a=True, check_finite=False)

    def _precondition(self, vector: np.ndarray) -> np.ndarray:
        dense = linalg.cho_solve(self._factor, vector[: self._split], check_finite=False)
        return np.vstack([dense, vector[self._split :] / self._rare_diagonal])

    def _whitened(self, values: np.ndarray, transposed: str = "N") -> np.ndarray:
        return linalg.solve_triangular(self._lower, values, transposed, True, check_finite=False)

    def _slices(self) -> Iterator[slice]:
        return (slice(at, at + _BLOCK) for at in range(0, len(self._problem.targets), _BLOCK))


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.maximum(np.einsum("ij,ij->j", left, right), 1e-30)
