"""The features that sites summarise: no text or word list leaves a site."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.federated.summary import Summary
from textkiln.heads.head import Term
from textkiln.heads.terms.base import BLAS
from textkiln.heads.terms.ngrams import FoldedNgrams
from textkiln.heads.terms.waves import LINEAR_SHARE, Waves, directions
from textkiln.model.sentences import LENGTH_BINS, length_histogram

# Stored summaries depend on these.
_WAVES_PER_DIMENSION = 4
_MAX_WAVES = 1536
_SHARPNESS = 1.7
_NGRAMS_PER_DIMENSION = 8
_MAX_NGRAMS = 2048
_NGRAM_SCALE = np.float32(0.4**0.5)

_ROWS_PER_BLOCK = 2048


def sharpness_for(encoder: TransformerEncoder) -> float:
    """Sites must agree on the features without seeing each other's data, hence the samples."""
    [vectors] = encoder.run([encoder.tokens(SAMPLE_TEXTS)])
    spread = max(float(vectors.var(axis=0, ddof=1).sum()), 0.005)
    # Coarse steps, so that machines whose arithmetic differs slightly get the same value.
    return round(_SHARPNESS * 1.25 ** -round(math.log(spread, 1.25)), 3)


def no_waves(width: int) -> Waves:
    """The embedding alone. Noise grows with the features, so private summaries use only these."""
    return Waves(np.zeros((0, width), np.float32), 0.0)


@dataclass(frozen=True)
class Features:
    """Version 2 has version 1's features first, then the n-grams; and it counts texts by length."""

    waves: Waves
    ngrams: FoldedNgrams | None = None

    @classmethod
    def of(cls, version: int, width: int, sharpness: float, windows: int) -> Self:
        columns = min(_NGRAMS_PER_DIMENSION * width, _MAX_NGRAMS)
        ngrams = FoldedNgrams(columns, 1000 if windows == 1 else 20_000)
        waves = Waves(directions(width, min(_WAVES_PER_DIMENSION * width, _MAX_WAVES)), sharpness)
        return cls(waves, ngrams if version > 1 else None)

    @property
    def dense(self) -> int:
        return 2 * len(self.waves.vectors) + self.waves.vectors.shape[1]

    @property
    def count(self) -> int:
        return self.dense + (self.ngrams.columns if self.ngrams else 0)

    def __call__(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        hashed = [self.ngrams(texts).toarray() * _NGRAM_SCALE] if self.ngrams else []
        return np.hstack([self.waves(embeddings), *hashed])

    def embeddings_in(self, features: np.ndarray) -> np.ndarray:
        return features[:, 2 * len(self.waves.vectors) : self.dense] / LINEAR_SHARE

    def terms(self, weights: np.ndarray) -> list[Term]:
        hashed = [Term(self.ngrams, weights[self.dense :] * _NGRAM_SCALE)] if self.ngrams else []
        return [Term(self.waves, weights[: self.dense]), *hashed]

    def histogram(self, texts: Sequence[str]) -> np.ndarray:
        return length_histogram(texts) if self.ngrams else np.zeros(0)

    def summarize(
        self, texts: Sequence[str], embeddings: np.ndarray, labels: Sequence[Any]
    ) -> Summary:
        blocks = (slice(at, at + _ROWS_PER_BLOCK) for at in range(0, len(labels), _ROWS_PER_BLOCK))
        # The last digits depend on the threads, and fine-tuning would magnify the difference.
        with BLAS.limit(limits=1):
            summary = Summary.of((self(texts[b], embeddings[b]), labels[b]) for b in blocks)
        return replace(summary, histogram=self.histogram(texts))

    def summary_like(self, labels: int) -> dict[str, np.ndarray]:
        like: dict[str, np.ndarray] = {
            "counts": np.empty(labels),
            "sums": np.empty((labels, self.count), np.float32),
            "products": np.empty(self.count * (self.count + 1) // 2, np.float32),
        }
        return like | ({"histogram": np.empty(LENGTH_BINS)} if self.ngrams else {})
