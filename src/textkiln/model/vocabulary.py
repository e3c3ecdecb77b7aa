"""The words that a model repairs to: its data's, and the everyday ones of its encoder."""

from dataclasses import dataclass, field
from functools import partial

from textkiln.data.word_lists import commonest
from textkiln.encoders.tokens import Tokens
from textkiln.model.lexicon import Lexicon
from textkiln.model.repair import SpellingRepair

_COMMONEST = 50_000


@dataclass(frozen=True)
class Spelling:
    """By default it knows no words, and nothing is repaired."""

    word_counts: dict[str, int] = field(default_factory=dict)
    language: str = "en"
    # Whether the encoder's words stand in for the rows' rare ones, which are not stored.
    vocabulary: bool = False

    def __bool__(self) -> bool:
        return bool(self.word_counts) or self.vocabulary

    def repair(self, tokens: Tokens) -> SpellingRepair:
        everyday = partial(_everyday, self.language) if self.vocabulary else list
        words = Lexicon(self.word_counts, tokens.is_whole_word, everyday)
        return SpellingRepair(words, self.language)


def is_english(tokens: Tokens) -> bool:
    """Whether the vocabulary is mostly for English, so that its users' texts will be too."""
    return sum(map(tokens.is_whole_word, _everyday("en"))) > tokens.tokenizer.get_vocab_size() / 4


def _everyday(language: str) -> list[str]:
    return list(filter(str.islower, filter(str.isalpha, commonest(language, _COMMONEST))))
