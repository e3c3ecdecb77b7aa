"""The rows that a head learns from."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    embeddings: np.ndarray
    targets: np.ndarray  # (rows, classes): True and False, or for guessed rows each class's share

    def __add__(self, other: "Examples") -> "Examples":
        pairs = ((self.embeddings, other.embeddings), (self.targets, other.targets))
        return Examples(self.texts + other.texts, *map(np.vstack, pairs))

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples([self.texts[r] for r in rows], self.embeddings[rows], self.targets[rows])
