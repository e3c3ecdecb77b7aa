"""The rows that a head learns from."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    embeddings: np.ndarray
    targets: np.ndarray  # (rows, classes): True and False, or for guessed rows each class's share
    weights: np.ndarray | None = None

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.texts), np.float32) if self.weights is None else self.weights

    def __add__(self, other: "Examples") -> "Examples":
        pairs = ((self.embeddings, other.embeddings), (self.targets, other.targets))
        embeddings, targets = map(np.vstack, pairs)
        weights = np.append(self.row_weights, other.row_weights)
        return Examples(self.texts + other.texts, embeddings, targets, weights)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        texts = [self.texts[row] for row in rows]
        return Examples(texts, self.embeddings[rows], self.targets[rows], self.row_weights[rows])
