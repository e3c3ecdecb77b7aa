"""The interface of every encoder. Needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.chunks import chunks
from textkiln._support.progress import progress
from textkiln.encoders.reach import Reach
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.tokens import Tokens, Window

_PER_SORT = (1_000_000, 4096)  # characters, texts
_PADDING_SHARE = 0.05
_ROUNDING = 1e-5

Batch = list[Window]


class Encoder(ABC):
    """Turns texts into unit vectors."""

    spec: EncoderSpec
    tokens: Tokens
    width: int

    @property
    def reach(self) -> Reach:
        """All else in a model reads by its encoder's too."""
        return self.spec.reach

    @property
    def members(self) -> list[Any]:
        """The single encoders that it is made of."""
        return [self]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.spec.source for member in self.members)

    @property
    def reads_pairs(self) -> bool:
        return any(member.spec.reads_pairs for member in self.members)

    def whole(self) -> Any:
        """A single encoder in a form that can do more than predict, if it has one."""
        return self

    @abstractmethod
    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray: ...

    def overflowing(self, texts: Sequence[str]) -> set[str]:
        """The texts that it reads only in part."""
        return {text for text in texts if len(text) > self.reach.characters}

    def warm_up(self) -> None:
        """Prepare what only a large batch needs."""
        return None

    @abstractmethod
    def share_cores(self, lanes: int) -> Callable[[], None] | None:
        """Prepare to embed in this many threads at once; each first calls what is returned."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...


class WindowEncoder(Encoder):
    """Reads a text in windows. A subclass says how to run batches of them."""

    packs = False  # whether a batch costs nothing for its padding

    @abstractmethod
    def run(self, batches: list[Batch]) -> Iterable[np.ndarray]:
        """Each batch's unit vectors, in order."""

    @property
    def tokens_per_batch(self) -> int:
        """A CPU is fastest while a batch's activations fit its cache."""
        return 512

    @cached_property
    def pads(self) -> bool:
        """Whether padding leaves a vector as it is. Convolutions, for one, read past the mask."""
        short, long = self.tokens(["a", "a " * min(self.tokens.max_length, 128)])
        [alone], [padded, _] = self.run([[short], [short, long]])
        return bool(np.abs(alone - padded).max() < _ROUNDING)

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        return self.embed_with(self.run, (self.width,), texts, title)

    def overflowing(self, texts: Sequence[str]) -> set[str]:
        return self.tokens.overflowing(texts, self.spec.windows, self.reach)

    def windows_of(self, texts: Sequence[str]) -> Iterator[list[Window]]:
        return self.tokens.windows(texts, self.spec.windows, self.reach)

    def embed_with(
        self,
        run: Callable[..., Iterable[np.ndarray]],
        shape: tuple[int, ...],
        texts: Sequence[str],
        title: str | None,
    ) -> np.ndarray:
        """The mean of each text's windows. The n-th counts 1/n, as texts open with their point."""
        vectors, done = np.zeros((len(texts), *shape), np.float32), 0
        with progress(title, len(texts)) as advance:
            for chunk in chunks(texts, len, *_PER_SORT):
                windows, rows, shares, several = [], [], [], []
                for row, own in enumerate(self.windows_of(chunk), start=done):
                    windows += own
                    rows += [row] * len(own)
                    shares += [len(w) / len(own[0]) / n for n, w in enumerate(own, start=1)]
                    several += [row] * (len(own) > 1)
                groups = list(self._by_length(list(map(len, windows))))
                results = run([[windows[i] for i in group] for group in groups])
                for result, group in zip(results, groups, strict=True):
                    for vector, i in zip(result, group, strict=True):
                        vectors[rows[i]] += shares[i] * vector
                    advance(len(group) * len(chunk) / len(windows))
                vectors[several] /= np.linalg.norm(vectors[several], axis=-1, keepdims=True)
                done += len(chunk)
        return vectors

    def _by_length(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Group texts within the budget; unless they are packed, also before padding piles up."""
        batch: list[int] = []
        tokens, budget = 0, self.tokens_per_batch
        for text in sorted(range(len(lengths)), key=lengths.__getitem__):
            padding = 0 if self.packs else len(batch) * lengths[text] - tokens
            too_long = tokens + padding + lengths[text] > budget
            if batch and (
                too_long or padding > _PADDING_SHARE * budget or (padding and not self.pads)
            ):
                yield batch
                batch, tokens = [], 0
            batch.append(text)
            tokens += lengths[text]
        if batch:
            yield batch
