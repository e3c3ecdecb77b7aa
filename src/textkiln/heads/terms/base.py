"""What a term of a head weighs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

_ROWS_PER_BLOCK = 256
BLAS = ThreadpoolController().select(user_api="blas")


class Features(ABC):
    """A frozen dataclass of arrays and JSON values, which is all that storing it takes."""

    kind: ClassVar[str]

    @abstractmethod
    def scores(
        self, texts: Sequence[str], embeddings: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """(texts, classes), from weights of (features, classes)."""


class Basis(Features):
    """Features of the embedding alone."""

    @abstractmethod
    def __call__(self, embeddings: np.ndarray) -> np.ndarray: ...

    def weighted(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self(embeddings) @ weights

    def scores(
        self, texts: Sequence[str], embeddings: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        blocks = np.split(embeddings, range(_ROWS_PER_BLOCK, len(embeddings), _ROWS_PER_BLOCK))
        # BLAS threads keep spinning after their work, and would take cores from the encoder.
        with BLAS.limit(limits=1):
            return np.vstack([self.weighted(block, weights) for block in blocks])
