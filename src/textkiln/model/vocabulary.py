"""The everyday words that an encoder knows whole. Repair adds them to the data's words."""

from functools import lru_cache

from textkiln.encoders.tokens import Tokens

_COMMONEST = 50_000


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
