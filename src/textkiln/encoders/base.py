"""The interface of every encoder. Needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from textkiln.encoders.tokens import Tokens
from textkiln.progress import progress

_TEXTS_PER_SORT = 4096
_PADDING_SHARE = 0.05

Batch = list[list[int]]


class Encoder(ABC):
    """Turns texts into unit vectors. A subclass says how to run batches of token numbers."""

    tokens: Tokens
    width: int
    packs = False  # whether a batch costs nothing for its padding

    @abstractmethod
    def run(self, batches: list[Batch]) -> Iterable[np.ndarray]:
        """Each batch's vectors, in order."""

    @abstractmethod
    def share_cores(self, lanes: int) -> Callable[[], None] | None:
        """Prepare to embed in this many threads at once; each first calls what is returned."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @property
    def tokens_per_batch(self) -> int:
        """A CPU is fastest while a batch's activations fit its cache."""
        return 512

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        vectors = np.empty((len(texts), self.width), np.float32)
        with progress(title, len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_PER_SORT):
                sequences = self.tokens(texts[start : start + _TEXTS_PER_SORT])
                groups = list(self._by_length(list(map(len, sequences))))
                results = self.run([[sequences[row] for row in rows] for rows in groups])
                for result, rows in zip(results, groups, strict=True):
                    vectors[start + np.array(rows)] = result
                    advance(len(rows))
        return vectors

    def _by_length(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group texts within the budget; unless they are packed, also before padding piles up."""
        batch: list[int] = []
        tokens, budget = 0, self.tokens_per_batch
        for text in sorted(range(len(lengths)), key=lengths.__getitem__):
            padding = 0 if self.packs else len(batch) * lengths[text] - tokens
            too_long = tokens + padding + lengths[text] > budget
            if batch and (too_long or padding > _PADDING_SHARE * budget):
                yield batch
                batch, tokens = [], 0
            batch.append(text)
            tokens += lengths[text]
        if batch:
            yield batch
