"""What annotation gives. Every `start` and `end` indexes the record's own text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


@dataclass(slots=True)
class Word:
    """`text` is the record's text from `start` to `end`.

    The exception is a word that its token does not spell out, such as "zu" and "dem" in "zum":
    it has the whole token's span.
    """

    id: int
    text: str
    lemma: str | None
    upos: str | None
    xpos: str | None
    feats: str | None
    start: int
    end: int
    head: int | None = None
    deprel: str | None = None


@dataclass(slots=True)
class MultiwordToken:
    """One written token that stands for the words `first` to `last`."""

    first: int
    last: int
    text: str
    start: int
    end: int


@dataclass(slots=True)
class Entity:
    text: str
    label: str
    start: int
    end: int
    id: str | None = None  # in a knowledge base, or of a ruler's pattern


@dataclass(slots=True)
class Draft:
    """A sentence as an engine saw it. The words of one token all have that token's span."""

    words: list[Word]
    entities: list[Entity] = field(default_factory=list)
    parse: str | None = None
    split: bool = False  # whether the engine saw only a part of the sentence at a time
    spans: dict[str, list[Entity]] = field(default_factory=dict)  # spaCy's groups of them
    categories: dict[str, float] = field(default_factory=dict)  # spaCy's, of the text around it


@dataclass(slots=True, kw_only=True)
class Sentence(Draft):
    """A draft that has been held to the record's text."""

    text: str
    start: int
    end: int
    multiword_tokens: list[MultiwordToken] = field(default_factory=list)


@dataclass(slots=True)
class Record:
    line: int
    text: str
    sentences: list[Sentence]
    error: str | None = None


@dataclass(slots=True)
class Token:
    """One that an engine is given, with its words and any tags that those are to keep."""

    text: str
    start: int
    words: list[Word]

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Source(NamedTuple):
    """A record as it was read."""

    line: int
    text: str  # of a treebank, the sentence's lines
    begins: Literal["file", "row", "paragraph"] | None = None
    metadata: Mapping[str, Any] = {}
    layers: frozenset[str] | None = None  # of a treebank only: the columns to keep
