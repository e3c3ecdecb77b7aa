"""From a text and its embedding to class probabilities. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, get_args

import numpy as np
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:  # They need scipy, which a student does without.
    from textkiln.heads.ngrams import FoldedNgrams, Ngrams

LINEAR_SHARE = 0.3  # Stored models and site summaries depend on it.
_ROWS_PER_BLOCK, _WAVES_PER_BLOCK = 256, 1024
BLAS = ThreadpoolController().select(user_api="blas")


class _Features:
    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def weighted(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self(embeddings) @ weights


@dataclass(frozen=True)
class Landmarks(_Features):
    """Features that say how near a unit vector is to each of some training rows."""

    kind: ClassVar[str] = "landmarks"
    vectors: np.ndarray
    sharpness: float

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        nearness = embeddings @ self.vectors.T
        nearness -= 1
        nearness *= self.sharpness
        return np.exp(nearness, out=nearness)


class Centres(Landmarks):
    """The same for the means of a few rows each, which may be stored."""

    kind: ClassVar[str] = "centres"


@dataclass(frozen=True)
class Waves(_Features):
    """Random Fourier features of the same nearness, which need no training rows, and the vector."""

    kind: ClassVar[str] = "waves"
    vectors: Any
    sharpness: float

    def __call__(self, embeddings: Any, library: Any = np) -> Any:
        """Works on torch's tensors too, given torch as the `library`."""
        angles = embeddings @ self.vectors.T * self.sharpness**0.5
        scale = max(len(self.vectors), 1) ** -0.5
        waves = [library.cos(angles) * scale, library.sin(angles) * scale]
        return library.hstack([*waves, embeddings * LINEAR_SHARE])

    def weighted(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A few waves at a time, which stay in the processor's cache."""
        count, scaled = len(self.vectors), embeddings * self.sharpness**0.5
        cosines, sines, linear = np.split(weights, [count, 2 * count])
        total = np.zeros((len(embeddings), weights.shape[1]), np.result_type(scaled, weights))
        for at in range(0, count, _WAVES_PER_BLOCK):
            own = slice(at, at + _WAVES_PER_BLOCK)
            angles = scaled @ self.vectors[own].T
            total += np.cos(angles) @ cosines[own] + np.sin(angles, out=angles) @ sines[own]
        return total * max(count, 1) ** -0.5 + embeddings * LINEAR_SHARE @ linear


@dataclass(frozen=True)
class _Affine(_Features):
    vectors: np.ndarray  # The last row is the offset.
    sharpness: float = 0.0  # unused

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        values = embeddings @ self.vectors[:-1]
        values += self.vectors[-1]
        return values


class Projection(_Affine):
    """The vector in fewer directions, at length 1."""

    kind: ClassVar[str] = "projection"

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        moved = super().__call__(embeddings)
        return moved / np.linalg.norm(moved, axis=1, keepdims=True).clip(min=1e-12)


class Layer(_Affine):
    """A student's hidden layer."""

    kind: ClassVar[str] = "layer"

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        values = super().__call__(embeddings)
        return np.maximum(values, 0, out=values)


Basis = Landmarks | Centres | Waves | Projection | Layer
BASES: dict[str, type[Basis]] = {basis.kind: basis for basis in get_args(Basis)}


@dataclass(frozen=True)
class Head:
    basis: Basis
    weights: np.ndarray
    temperature: float
    ngrams: "Ngrams | FoldedNgrams | None" = None
    ngram_weights: np.ndarray | None = None
    linear: np.ndarray | None = None  # (width + 1, classes): such as what the classes' names add
    centre: float | None = None  # With several labels a row, the score that is a chance of half.

    def probabilities(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        return self.calibrated(self.scores(texts, embeddings))

    def calibrated(self, scores: np.ndarray) -> np.ndarray:
        logits = (scores.astype(np.float64) - (self.centre or 0)) / self.temperature
        if self.centre is not None:
            return np.exp(-np.logaddexp(0, -logits))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def scores(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        blocks = np.split(embeddings, range(_ROWS_PER_BLOCK, len(embeddings), _ROWS_PER_BLOCK))
        # BLAS threads keep spinning after their work, and would take cores from the encoder.
        with BLAS.limit(limits=1):
            scores = np.vstack([self.basis.weighted(block, self.weights) for block in blocks])
            if self.linear is not None:
                scores += embeddings @ self.linear[:-1] + self.linear[-1]
        if self.ngrams is not None:
            scores += self.ngrams(texts) @ self.ngram_weights
        return scores
