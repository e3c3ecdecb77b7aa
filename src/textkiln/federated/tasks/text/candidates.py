"""The encoders, and the ways to read two columns, that a run's sums choose among."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from textkiln.encoders import defaults
from textkiln.encoders.spec import EncoderSpec, Reading

_FOR_FORM = 2  # Without so many last layers, an encoder knows more of a text's form.


@dataclass(frozen=True)
class Candidate:
    source: str
    dropped_layers: int = 0
    reading: Reading = "joined"
    hypothesis: str = ""
    # These follow from the loaded encoder, and every site must have the same.
    digest: str = ""
    sharpness: float = 0.0
    mean_pooled: bool = False  # with no prompt or further layer, as versions 1 and 2 took any

    @property
    def title(self) -> str:
        notes = [f"without {self.dropped_layers} last layers"] * bool(self.dropped_layers)
        notes += [f"reading the columns as a {self.reading}"] * (self.reading != "joined")
        return ", ".join([self.source, *notes, *["asking for an opinion"] * bool(self.hypothesis)])

    def spec(self, usual: EncoderSpec) -> EncoderSpec:
        reading = replace(usual, reading=self.reading, hypothesis=self.hypothesis)
        return replace(reading, dropped_layers=self.dropped_layers)

    def is_like(self, other: "Candidate") -> bool:
        """Sites may keep one encoder under different names."""
        return replace(self, source=other.source) == other


def is_default(source: str) -> bool:
    """Whether a run could have come to it with no encoder named."""
    english = defaults.ENGLISH_ENCODER, *defaults.OTHER_ENGLISH_ENCODERS
    return source in (*english, defaults.MULTILINGUAL_ENCODER, defaults.ENTAILMENT_ENCODER)


def candidates(named: str | None, english: bool, readings: Sequence[Reading]) -> list[Candidate]:
    """The cheapest first. There are few, since a site's file has a summary for each."""
    if named or not english:
        source = named or defaults.MULTILINGUAL_ENCODER
        return [Candidate(source, reading=way) for way in ("joined", *readings)]
    others = defaults.OTHER_ENGLISH_ENCODERS
    found = list(map(Candidate, (defaults.ENGLISH_ENCODER, *others)))
    for way in readings:
        found.append(pair := Candidate(defaults.ENTAILMENT_ENCODER, reading=way))
        found += [replace(pair, hypothesis=defaults.OPINION)] * way.startswith("span")
    return found + [Candidate(name, _FOR_FORM) for name in others if not readings]
