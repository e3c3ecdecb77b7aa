"""Ridge regression on a summary's factor, with its settings chosen by the sums themselves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

import numpy as np
from scipy import linalg

from textkiln.federated.summary import Summary


@dataclass(frozen=True)
class Fit:
    penalty: float
    guessed: bool  # whether it starts from the guesses
    mixes: np.ndarray  # of the factor's rows, which give the weights
    free: float  # 1 less the distinct rows' mean leverage
    error: float  # the estimated squared error on new rows, as a share of their targets' squares


def best_fit(
    kernel: np.ndarray,
    targets: np.ndarray,
    summary: Summary,
    penalties: Iterable[float],
    guesses: np.ndarray | None = None,
) -> Fit:
    """By generalised cross-validation. `kernel` has the products of the factor's rows.

    The fit mends the `guesses` at their targets, if it does better so than from nothing.
    """
    squares = max(summary.counts.sum(), 1)
    unreached = max(squares - np.square(targets).sum(), 0)
    errors = [targets] if guesses is None else [targets, targets - guesses]

    def fits(penalty: float) -> Iterator[Fit]:
        root = inverse_root(kernel, penalty)
        used = len(kernel) - penalty * np.einsum("ij,ij->", root, root)
        free = max(1 - used / max(summary.rows - summary.repeats.sum(), 1), 1e-3)
        for own in errors:
            mixes = root @ (root.T @ own)
            error = (unreached + np.square(penalty * mixes).sum()) / squares / free**2
            yield Fit(
                penalty, own is not targets, mixes, float(free), float(np.clip(error, 1e-4, 1))
            )

    tried = chain.from_iterable(map(fits, sorted(penalties, reverse=True)))
    return min(tried, key=attrgetter("error"))


def inverse_root(kernel: np.ndarray, penalty: float) -> np.ndarray:
    """A triangle that, times its transpose, is the inverse of the kernel with that penalty."""
    matrix = kernel.astype(np.float64)
    matrix[np.diag_indices(len(matrix))] += penalty
    triangle = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(triangle, overwrite_c=1)[0]
