"""The families of perturbation by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from textkiln.errors import TextkilnError, require
from textkiln.perturb import surface
from textkiln.perturb.linguistic import Linguist, Offer
from textkiln.perturb.resources import Resources
from textkiln.perturb.words import Edit, replace_spans

# The share of the places that a family could change which it does change.
RATES = {
    "typos": 0.3,
    "multi_typos": 0.3,
    "spacing": 0.2,
    "case_punctuation": 1.0,
    "lookalikes": 0.3,
    "inflections": 0.5,
    "function_words": 0.5,
    "synonyms": 0.5,
}


@dataclass(frozen=True)
class Family:
    offer: Offer
    rate: float

    def edits(self, text: str, rng: Random) -> list[Edit]:
        offered = self.offer(text, rng)
        return [(a, b, new) for a, b, new in offered if new != text[a:b]]

    def __call__(self, text: str, rng: Random) -> str:
        return apply_edits(
            text, [edit for edit in self.edits(text, rng) if rng.random() < self.rate]
        )


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Of two edits that overlap, the earlier in the text is made."""
    kept: list[Edit] = []
    for edit in sorted(edits):
        if not kept or edit[0] >= kept[-1][1]:
            kept.append(edit)
    return replace_spans(text, kept)


def parse_names(names: str | Iterable[str]) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names
    chosen = [name for part in parts if (name := part.strip().replace("-", "_")) != "none"]
    for name in chosen:
        require(name in RATES, f"Unknown perturbation {name!r}. Use some of {', '.join(RATES)}.")
    return chosen


def load_families(
    names: Sequence[str], texts: Sequence[str], resources: Resources
) -> tuple[dict[str, Family], dict[str, str]]:
    """Return the families that can run on these texts, and for each of the others, why not."""
    linguist = Linguist(texts, resources)
    families, reasons = {}, {}
    for name in names:
        try:
            offer = getattr(surface, name, None) or getattr(linguist, name)()
            families[name] = Family(offer, RATES[name])
        except TextkilnError as error:
            reasons[name] = str(error)
    return families, reasons
