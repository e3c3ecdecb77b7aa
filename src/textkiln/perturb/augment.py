"""Perturb some of a training batch's texts."""

from collections.abc import Sequence
from random import Random

from textkiln.errors import require
from textkiln.perturb.typos import add_typos

_FAMILIES = {"typos": add_typos}
_SHARE_OF_ROWS = 0.5


class Augmenter:
    def __init__(self, names: str) -> None:
        chosen = [name.strip() for name in names.split(",") if name.strip() != "none"]
        for name in chosen:
            require(
                name in _FAMILIES,
                f"Unknown augmentation {name!r}. Use none, or some of {', '.join(_FAMILIES)}.",
            )
        self._families = [_FAMILIES[name] for name in chosen]

    def __call__(self, texts: Sequence[str], rng: Random) -> list[str]:
        return [
            rng.choice(self._families)(text, rng)
            if self._families and rng.random() < _SHARE_OF_ROWS
            else text
            for text in texts
        ]
