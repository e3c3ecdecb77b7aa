"""An encoder that embeds no text twice, for rows that are scored again and again."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from textkiln.encoders.base import Encoder


class Remembering(Encoder):
    def __init__(self, frozen: Encoder) -> None:
        self._encoder, self.tokens, self.width = frozen, frozen.tokens, frozen.width
        self.reach = frozen.reach
        self.vectors: dict[str, np.ndarray] = {}

    def remember(self, texts: Iterable[str], title: str | None = None) -> None:
        if new := [text for text in dict.fromkeys(texts) if text not in self.vectors]:
            self.vectors.update(zip(new, self._encoder.embed(new, title), strict=True))

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        self.remember(texts, title)
        vectors = np.array([self.vectors[text] for text in texts], np.float32)
        return vectors.reshape(len(texts), self.width)

    def overflowing(self, texts: Sequence[str]) -> set[str]:
        return self._encoder.overflowing(texts)

    def share_cores(self, lanes: int) -> Callable[[], None] | None:
        return self._encoder.share_cores(lanes)

    def save(self, folder: Path) -> None:
        self._encoder.save(folder)
