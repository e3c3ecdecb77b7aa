"""The rows that a head learns from."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    embeddings: np.ndarray
    classes: np.ndarray  # a number for each row; or, with several labels, a row of True and False

    def __add__(self, other: "Examples") -> "Examples":
        vectors = np.vstack([self.embeddings, other.embeddings])
        return Examples(
            self.texts + other.texts, vectors, np.concatenate([self.classes, other.classes])
        )

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples([self.texts[r] for r in rows], self.embeddings[rows], self.classes[rows])


@dataclass(frozen=True)
class Guesses:
    """Unlabelled texts, each shared out among the classes."""

    texts: list[str]
    embeddings: np.ndarray
    shares: np.ndarray


def indicator(classes: np.ndarray, count: int) -> np.ndarray:
    """(rows, classes), for either form of `classes`."""
    return classes if classes.ndim == 2 else classes[:, None] == np.arange(count)
