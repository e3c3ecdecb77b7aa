"""The embedding itself, and linear maps of it. In each, the last row of weights is the offset."""

from dataclasses import dataclass

import numpy as np

from textkiln.heads.terms.base import Basis


@dataclass(frozen=True)
class Linear(Basis):
    kind = "linear"

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return np.pad(embeddings, ((0, 0), (0, 1)), constant_values=1)

    def weighted(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        found = embeddings @ weights[:-1]
        found += weights[-1]
        return found


@dataclass(frozen=True)
class Offset(Basis):
    kind = "offset"

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return np.ones((len(embeddings), 1), embeddings.dtype)


@dataclass(frozen=True)
class Projection(Basis):
    """The vector in fewer directions, at length 1."""

    kind = "projection"
    vectors: np.ndarray

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        moved = Linear().weighted(embeddings, self.vectors)
        return moved / np.linalg.norm(moved, axis=1, keepdims=True).clip(min=1e-12)


@dataclass(frozen=True)
class Layer(Basis):
    """A student's hidden layer."""

    kind = "layer"
    vectors: np.ndarray

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        values = Linear().weighted(embeddings, self.vectors)
        return np.maximum(values, 0, out=values)
