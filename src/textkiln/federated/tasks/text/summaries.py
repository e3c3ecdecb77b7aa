"""The features that sites summarise: no text or word list leaves a site."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.encoders.base import Encoder
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.summary import CONSTANT, Summary
from textkiln.heads.head import Term
from textkiln.heads.terms.base import BLAS
from textkiln.heads.terms.linear import Offset
from textkiln.heads.terms.ngrams import FoldedNgrams
from textkiln.heads.terms.waves import LINEAR_SHARE, Waves, directions
from textkiln.model.sentences import LENGTH_BINS, length_histogram

# Stored summaries depend on these.
_WAVES_PER_DIMENSION = 4
_SHARPNESS = 1.7
_NGRAMS_PER_DIMENSION = 8
VERSION = 3
_MOST = {1: (1536, 0), 2: (1536, 2048), 3: (1152, 1024)}  # waves and n-grams, by version
_NGRAM_SCALE = np.float32(0.4**0.5)

_ROWS_PER_BLOCK = 2048


def sharpness_for(encoder: TransformerEncoder) -> float:
    """Sites must agree on the features without seeing each other's data, hence the samples."""
    if encoder.spec.reads_pairs:
        vectors = sample_vectors(encoder)
    else:
        [vectors] = encoder.run([encoder.tokens(SAMPLE_TEXTS)])
    spread = max(float(vectors.var(axis=0, ddof=1).sum()), 0.005)
    # Coarse steps, so that machines whose arithmetic differs slightly get the same value.
    return round(_SHARPNESS * 1.25 ** -round(math.log(spread, 1.25)), 3)


def sample_vectors(encoder: Encoder) -> np.ndarray:
    """A pair is of a text and itself, or the one before it."""
    pairs = [f"{text}\n{SAMPLE_TEXTS[n - n % 2]}" for n, text in enumerate(SAMPLE_TEXTS)]
    return encoder.embed(pairs if encoder.reads_pairs else SAMPLE_TEXTS)


def width_for(version: int, features: int) -> int:
    """Of the embeddings behind a summary with that many."""
    most_waves, most_ngrams = _MOST[version]

    def count(width: int) -> int:
        waves = min(_WAVES_PER_DIMENSION * width, most_waves)
        return 2 * waves + width + min(_NGRAMS_PER_DIMENSION * width, most_ngrams) + (version > 2)

    width = bisect_left(range(features), features, key=count)
    require(count(width) == features, "it is damaged: its features are not this version's")
    return width


def no_waves(width: int) -> Waves:
    """The embedding alone. Noise grows with the features, so private summaries use only these."""
    return Waves(np.zeros((0, width), np.float32), 0.0)


@dataclass(frozen=True)
class Features:
    """Waves and the embedding; from version 2 n-grams; and from version 3 a constant."""

    waves: Waves
    ngrams: FoldedNgrams | None = None
    constant: bool = False
    lengths: bool = False  # whether the summary counts texts by length

    @classmethod
    def of(cls, version: int, width: int, sharpness: float, windows: int) -> Self:
        most_waves, most_ngrams = _MOST[version]
        columns = min(_NGRAMS_PER_DIMENSION * width, most_ngrams)
        ngrams = FoldedNgrams(columns, 1000 if windows == 1 else 20_000) if columns else None
        waves = Waves(directions(width, min(_WAVES_PER_DIMENSION * width, most_waves)), sharpness)
        return cls(waves, ngrams, version > 2, version > 1)

    @property
    def dense(self) -> int:
        return 2 * len(self.waves.vectors) + self.waves.vectors.shape[1]

    @property
    def linear(self) -> slice:
        """Where the embedding is."""
        return slice(2 * len(self.waves.vectors), self.dense)

    @property
    def count(self) -> int:
        return self.dense + (self.ngrams.columns if self.ngrams else 0) + self.constant

    def __call__(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        hashed = [self.ngrams(texts).toarray() * _NGRAM_SCALE] if self.ngrams else []
        ones = np.ones((len(texts), int(self.constant)), np.float32)
        return np.hstack([self.waves(embeddings), *hashed, CONSTANT * ones])

    def embeddings_in(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.linear] / LINEAR_SHARE

    def terms(self, weights: np.ndarray) -> list[Term]:
        dense, hashed, last = np.split(weights, [self.dense, self.count - self.constant])
        terms = [Term(self.waves, dense)]
        terms += [Term(self.ngrams, hashed * _NGRAM_SCALE)] if self.ngrams else []
        return terms + [Term(Offset(), CONSTANT * last)] * self.constant

    def shared_with(self, other: "Features") -> "Features":
        """What summaries of both kinds hold."""
        waves = min(self.waves, other.waves, key=lambda own: len(own.vectors))
        ngrams = self.ngrams if self.constant == other.constant and other.ngrams else None
        return Features(waves, ngrams, self.constant & other.constant, self.lengths & other.lengths)

    def narrowing(self, summary: Summary, fewer: "Features") -> Summary:
        if fewer.count == self.count:
            return summary if fewer.lengths else replace(summary, histogram=np.zeros(0))
        scales, waves, kept = (
            np.zeros(self.count),
            len(self.waves.vectors),
            len(fewer.waves.vectors),
        )
        scales[:kept] = scales[waves : waves + kept] = math.sqrt(waves / kept)
        scales[self.linear] = 1
        return fewer.narrowing(summary.narrowed(scales), fewer)

    def summarize(
        self, texts: Sequence[str], embeddings: np.ndarray, labels: Sequence[Any]
    ) -> Summary:
        blocks = (slice(at, at + _ROWS_PER_BLOCK) for at in range(0, len(labels), _ROWS_PER_BLOCK))
        # The last digits depend on the threads, and fine-tuning would magnify the difference.
        with BLAS.limit(limits=1):
            summary = Summary.of((self(texts[b], embeddings[b]), labels[b]) for b in blocks)
        return replace(summary, histogram=length_histogram(texts)) if self.lengths else summary

    def summary_like(self, labels: int, losses: int) -> dict[str, np.ndarray]:
        further = {"histogram": LENGTH_BINS * self.lengths, "losses": losses * self.constant}
        return Summary.like(labels, self.count, **further, repeats=int(self.constant))
