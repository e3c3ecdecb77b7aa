"""`EncoderSpec`: all that decides a text's vector, but for what fine-tuning has changed."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from textkiln.encoders.reach import SPREAD, Reach

# Of two columns. A "span" is the second, and lies within the first.
Reading = Literal["joined", "pair", "reversed pair", "span", "span first"]


@dataclass(frozen=True)
class EncoderSpec:
    """It is chosen once, travels with its encoder, and is stored with the model."""

    source: str  # a Hugging Face name, or a folder
    revision: str | None = None  # by default the cached one, or else the latest
    dropped_layers: int = 0  # from the top
    prompt: str = ""  # for an encoder whose own files name none
    plain: bool = False  # mean-pooled and with no prompt, whatever its makers meant
    max_length: int = 128  # tokens in a window
    windows: int = 16  # the most that are read of one text
    reach: Reach = SPREAD
    reading: Reading = "joined"
    hypothesis: str = ""  # a sentence to read in the span's place, which goes where it has {}

    @property
    def reads_pairs(self) -> bool:
        return self.reading != "joined"

    @property
    def reads_span(self) -> bool:
        return self.reading in ("span", "span first")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), reach=Reach(**stored["reach"]))
