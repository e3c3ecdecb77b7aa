"""Two encoders as one, with their vectors side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from textkiln._support.storage import write_json
from textkiln.encoders.base import Encoder

SECOND, SCALES_FILE = "second", "pair.json"


class Combined(Encoder):
    def __init__(self, members: Sequence[Encoder], scales: Sequence[float]) -> None:
        self._members, self.scales = list(members), list(scales)
        self.tokens, self.width = members[0].tokens, sum(member.width for member in members)
        self.spec = members[0].spec

    @property
    def members(self) -> list[Any]:
        return self._members

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        return self.join([member.embed(texts, title) for member in self.members])

    def overflowing(self, texts: Sequence[str]) -> set[str]:
        return set[str]().union(*(member.overflowing(texts) for member in self.members))

    def join(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack([scale * own for scale, own in zip(self.scales, vectors, strict=True)])

    def share_cores(self, lanes: int) -> Callable[[], None] | None:
        first, _ = (member.share_cores(lanes) for member in self.members)
        return first

    def save(self, folder: Path) -> None:
        (folder / SECOND).mkdir()
        for member, place in zip(self.members, (folder, folder / SECOND), strict=True):
            member.save(place)
        write_json(folder / SCALES_FILE, self.scales)


def equal_scales(vectors: Sequence[np.ndarray]) -> list[float]:
    """Give each encoder the same spread, and keep the joined vectors at length 1."""
    weights = np.array([1 / max(float(own.var(axis=0).sum()), 0.005) for own in vectors])
    return np.sqrt(weights / weights.sum()).tolist()
