"""TF-IDF of hashed character n-grams, which catch the rare words that an encoder blurs."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from textkiln._support.chunks import chunks
from textkiln.data.duplicates import distinct_rows
from textkiln.heads.terms.base import Features

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Stored models and site summaries depend on all three of these.
_LONGEST = 4
_BUCKET_BITS = 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_PER_CHUNK = (500_000, 1024)  # characters, texts


class Hashed(Features):
    characters: int  # how much of a text is read

    @abstractmethod
    def _features(self, texts: Sequence[str]) -> "csr_array": ...

    def __call__(self, texts: Sequence[str]) -> "csr_array":
        from scipy.sparse import vstack  # A student has no n-grams, and does without scipy.

        return vstack(list(map(self._features, _cut(texts, self.characters))), format="csr")

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Of the texts' vectors, before they are scaled to 1."""
        parts = []
        for chunk in _cut(texts, self.characters):
            rows, buckets, counts = _count(chunk)
            parts.append(np.bincount(rows, ((1 + np.log(counts)) * self._rarity(buckets)) ** 2))
        return np.sqrt(np.concatenate(parts))

    def _rarity(self, buckets: np.ndarray) -> np.ndarray | float:
        return 1.0

    def scores(
        self, texts: Sequence[str], embeddings: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return self(texts) @ weights


@dataclass(frozen=True)
class Ngrams(Hashed):
    kind = "ngrams"
    buckets: np.ndarray  # sorted
    idf: np.ndarray  # one for each bucket, and a last one for n-grams never seen
    characters: int

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        limit: int,
        characters: int,
        fewest_rows: int = 1,
        public: Sequence[str] = (),
    ) -> Self:
        """Keep the `limit` n-grams that occur in the most texts.

        Those of `fewest_rows` distinct texts or more are kept, and those of the `public` ones.
        Rarer ones could be chained to spell out a row.
        """
        frequency, distinct = np.zeros((2, 1 << _BUCKET_BITS), np.int32)
        first, done = np.zeros(len(texts), bool), 0
        first[distinct_rows(texts)] = True
        for chunk in _cut(texts, characters):
            rows, buckets, _ = _count(chunk)
            np.add.at(frequency, buckets, np.int32(1))
            np.add.at(distinct, buckets[first[done + rows]], np.int32(1))
            done += len(chunk)
        allowed = distinct >= fewest_rows
        allowed[_count(["", *public])[1]] = True
        seen = np.flatnonzero(allowed & (frequency > 0))
        buckets = np.sort(seen[np.argsort(-frequency[seen], kind="stable")[:limit]])
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(frequency[buckets], 1)))
        return cls(buckets.astype(np.int32), idf.astype(np.float32), characters)

    def _features(self, texts: Sequence[str]) -> "csr_array":
        rows, buckets, counts = _count(texts)
        known = (columns := self._columns(buckets)) >= 0
        values = (1 + np.log(counts)) * self.idf[columns]
        # Unseen n-grams count towards the norm, so an unfamiliar text gets a weak vote.
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return _matrix(values[known], rows[known], columns[known], (len(texts), len(self.buckets)))

    def _rarity(self, buckets: np.ndarray) -> np.ndarray:
        return self.idf[self._columns(buckets)]

    def _columns(self, buckets: np.ndarray) -> np.ndarray:
        """-1 for those never seen."""
        columns = np.searchsorted(self.buckets, buckets.astype(np.int32))
        known = self.buckets[np.minimum(columns, len(self.buckets) - 1)] == buckets
        return np.where(known, columns, -1)


@dataclass(frozen=True)
class FoldedNgrams(Hashed):
    """The same n-grams in a few columns, without IDF. Sites agree on it without a word list."""

    kind = "folded ngrams"
    columns: int
    characters: int

    def _features(self, texts: Sequence[str]) -> "csr_array":
        rows, buckets, counts = _count(texts)
        sums = _matrix(1 + np.log(counts), rows, buckets % self.columns, (len(texts), self.columns))
        sums.data /= np.repeat(np.sqrt(sums.power(2).sum(axis=1)), np.diff(sums.indptr))
        return sums


def _matrix(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> "csr_array":
    from scipy.sparse import csr_array

    places = (rows.astype(np.int32), columns.astype(np.int32))
    return csr_array((values.astype(np.float32), places), shape=shape)


def _cut(texts: Sequence[str], characters: int) -> Iterator[list[str]]:
    return chunks((text[:characters] for text in texts), len, *_PER_CHUNK)


def _count(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct (text, bucket) pair, and how often it occurs."""
    spaced = [f" {' '.join(text.lower().split())} " for text in texts]
    codes = np.frombuffer("".join(spaced).encode("utf-32-le"), "<u4").astype(np.uint64)
    rows = np.repeat(np.arange(len(texts)), [len(text) for text in spaced])
    hashes, keys = np.zeros(len(codes), np.uint64), []
    for extra in range(min(_LONGEST, len(codes))):
        end = len(codes) - extra
        hashes = (hashes[:end] ^ codes[extra:]) * _MULTIPLIER
        buckets = (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)
        keys.append((rows[:end] << _BUCKET_BITS | buckets)[rows[:end] == rows[extra:]])
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return distinct >> _BUCKET_BITS, distinct & ((1 << _BUCKET_BITS) - 1), counts
