"""Perturb some of a training batch's texts."""

from collections.abc import Sequence
from random import Random

from textkiln.errors import InputError
from textkiln.perturb.families import load_families, parse_names
from textkiln.perturb.resources import Resources

_SHARE_OF_ROWS = 0.5


class Augmenter:
    """`texts` are all that it will be given; families that need tags annotate them once."""

    def __init__(
        self, names: str, texts: Sequence[str] = (), resources: Resources = Resources()
    ) -> None:
        families, reasons = load_families(parse_names(names), texts, resources)
        for name, reason in reasons.items():
            raise InputError(f"Cannot train on {name}: {reason}")
        self._families = list(families.values())

    def __call__(self, texts: Sequence[str], rng: Random) -> list[str]:
        return [
            rng.choice(self._families)(text, rng)
            if self._families and rng.random() < _SHARE_OF_ROWS
            else text
            for text in texts
        ]
