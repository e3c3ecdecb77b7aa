"""A site's rows, each scored as if a head had not learnt it.

Leaving a row out multiplies its error by 1 plus its *novelty*, which says how unlike the other
rows it is. Among the site's own rows that is exact. Among all sites' it would take their sums of
products, which no site may see, so it is estimated from the classes' means and the mean leverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from textkiln.federated.ridge import inverse_root
from textkiln.federated.summary import CONSTANT
from textkiln.federated.tasks.text.scaling import PENALTIES, Scaling
from textkiln.federated.tasks.text.summaries import Features
from textkiln.federated.weights import Weights
from textkiln.model.model import Model

_SCALES = np.geomspace(1e-4, 10, 300)


@dataclass(frozen=True)
class Own:
    """Some of a site's rows, of which no two are duplicates."""

    features: Features
    texts: Sequence[str]
    vectors: np.ndarray
    matrix: np.ndarray
    copies: np.ndarray  # how many of the site's rows each stands for

    @cached_property
    def rows(self) -> np.ndarray:
        return self.features(self.texts, self.vectors)

    def alone(self) -> np.ndarray:
        """Each row's scores from a head on the others, with the penalty that suits them best."""
        kernel, tried = self._kernel(self.rows), []
        for root in (inverse_root(kernel, penalty) for penalty in PENALTIES):
            tried.append(root @ (root.T @ self.matrix) / np.square(root).sum(axis=1)[:, None])
        return self.matrix - min(tried, key=np.linalg.norm)

    def together(
        self, model: Model, head: Weights, known: np.ndarray, own_sizes: np.ndarray
    ) -> np.ndarray:
        """Each row's scores from the federation's `head`, had that not learnt it.

        The head has the `known` ones of the matrix's labels, of which this site has so many rows.
        """
        errors = self.matrix[:, known] * head["targets"] - self.rows @ head["weights"]
        kept = np.flatnonzero(head.get("sizes", ()))
        means = head["means"][: len(kept)] if len(kept) else self.vectors[:0]
        sizes = (head.get("sizes", own_sizes) - own_sizes)[kept].clip(min=0)
        novelty = self._novelty(means, sizes, head["penalty"].item(), head["free"].item())
        return model.head.scores(self.texts, self.vectors) - novelty[:, None] * errors

    def _novelty(
        self, means: np.ndarray, sizes: np.ndarray, penalty: float, free: float
    ) -> np.ndarray:
        """Other sites have `sizes` rows about those `means`. `free` is as in a `Fit` on all."""
        waves = self.features.waves
        others = np.tile(self.rows.mean(axis=0), (len(means), 1))
        others[:, : self.features.dense] = waves(means)
        # The mean of a wave over a class is flatter than the wave at the class's mean.
        flat = np.exp(-waves.sharpness * (1 - np.square(means).sum(axis=1, keepdims=True)) / 2)
        others[:, : 2 * len(waves.vectors)] *= flat
        others[:, -1] = CONSTANT
        rows = np.vstack([self.rows, others * np.sqrt(sizes)[:, None]], dtype=np.float32)
        root = inverse_root(self._kernel(rows), penalty)[: len(self.rows)]
        known = 1 / (penalty * np.square(root).sum(axis=1)) - 1
        tried = self.copies * known * _SCALES[:, None]
        leverages = (tried / (1 + tried)).mean(axis=1)
        return self.copies * known * np.interp(1 - free, leverages, _SCALES)

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        scaled = Scaling.of(self.features, self.rows)(rows).astype(float)
        return scaled @ scaled.T
