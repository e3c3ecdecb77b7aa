"""How near a text lies to what was learnt. Every class gets the same, so no answer changes."""

from dataclasses import dataclass

import numpy as np

from textkiln.heads.terms.base import Basis


@dataclass(frozen=True)
class Nearness(Basis):
    """From 0.5 at one of the `means`, through 0 where a usual row lies from the mean of all."""

    kind = "nearness"
    means: np.ndarray
    spread: float  # the rows' mean squared distance from the mean of all

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return self.at(self.distances(embeddings).min(axis=1, keepdims=True))

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Squared, from unit vectors."""
        return 1 - 2 * embeddings @ self.means.T + np.square(self.means).sum(axis=1)

    def at(self, distances: np.ndarray) -> np.ndarray:
        return 0.5 - distances / (2 * self.spread)
