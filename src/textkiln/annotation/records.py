"""What annotation gives. Every `start` and `end` indexes the record's own text."""

from dataclasses import dataclass, field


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


@dataclass(slots=True)
class Sentence:
    text: str
    start: int
    end: int
    words: list[Word]
    multiword_tokens: list[MultiwordToken] = field(default_factory=list)
    entities: list[Entity] = field(default_factory=list)
    parse: str | None = None


@dataclass(slots=True)
class Record:
    line: int
    text: str
    sentences: list[Sentence]
    error: str | None = None


@dataclass(slots=True)
class Draft:
    """A sentence as an engine saw it. The words of one token all have that token's span."""

    words: list[Word]
    entities: list[Entity] = field(default_factory=list)
    parse: str | None = None
