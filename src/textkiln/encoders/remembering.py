"""The one embedding cache: an encoder that embeds no text twice. Its weights must hold still."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.encoders.base import Encoder


class Remembering(Encoder):
    def __init__(self, frozen: Encoder) -> None:
        self.inner, self.spec = frozen, frozen.spec
        self.tokens, self.width = frozen.tokens, frozen.width
        self.vectors: dict[str, np.ndarray] = {}

    @property
    def members(self) -> list[Any]:
        return self.inner.members

    def remember(self, texts: Iterable[str], title: str | None = None) -> None:
        if new := [text for text in dict.fromkeys(texts) if text not in self.vectors]:
            self.vectors.update(zip(new, self.inner.embed(new, title), strict=True))

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        self.remember(texts, title)
        vectors = np.array([self.vectors[text] for text in texts], np.float32)
        return vectors.reshape(len(texts), self.width)

    def overflowing(self, texts: Sequence[str]) -> set[str]:
        return self.inner.overflowing(texts)

    def share_cores(self, lanes: int) -> Callable[[], None] | None:
        return self.inner.share_cores(lanes)

    def save(self, folder: Path) -> None:
        self.inner.save(folder)
