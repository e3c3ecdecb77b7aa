"""The words that a model repairs to: its data's, and the everyday ones of its encoder."""

from dataclasses import dataclass, field
from functools import lru_cache

from textkiln.encoders.tokens import Tokens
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
        others = whole_words(tokens, self.language) if self.vocabulary else []
        counts = self.word_counts | {word: 0 for word in others if word not in self.word_counts}
        return SpellingRepair(counts, tokens.is_whole_word, self.language)


@lru_cache(maxsize=2)
def whole_words(tokens: Tokens, language: str) -> list[str]:
    """Commonest first. There are none for a language without a frequency list."""
    import wordfreq

    if language not in wordfreq.available_languages():
        return []
    words = (word for word in wordfreq.top_n_list(language, _COMMONEST) if word.isalpha())
    return [word for word in words if word.islower() and tokens.is_whole_word(word)]


def is_english(tokens: Tokens) -> bool:
    """Whether the vocabulary is mostly for English, so that its users' texts will be too."""
    return len(whole_words(tokens, "en")) > tokens.tokenizer.get_vocab_size() / 4
