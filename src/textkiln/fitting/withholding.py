"""Take the numbers and names that only a row or two have out of texts, before they are learnt.

What is not learnt cannot be found by trying candidates, however the result is stored.
"""

import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import chain

import regex

from textkiln.data.duplicates import FEWEST_ROWS, count_rows
from textkiln.data.word_lists import lists_for

# Scripts without spaces do not show where a word ends.
_LETTER = r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]"
_WORD = regex.compile(rf"{_LETTER}+", regex.V1)
_CODE = rf"(?<!{_LETTER}){_LETTER}*+\d[\d{_LETTER}]*+"
# A number is taken whole, as each of its groups may be common.
_NUMBER = regex.compile(rf"{_CODE}(?:[\s.,:/-]{{1,3}}{_CODE})*+", regex.V1)
_DIGIT = regex.compile(r"\d")
_SENTENCE_START = regex.compile(r"(?<=(?:^|[.!?…\n])[\s\p{Pi}\p{Ps}\"'¿¡]{0,4})")

# Shares of all running words. Many an everyday word is a name somewhere, so a common one must be
# a name in several countries.
_RARE, _COMMON, _COMMONER_THAN_ANY_NAME = 1e-6, 2e-5, 4e-4
_COUNTRIES_FOR_COMMON = 3
_EVERYDAY_SHARE = 0.85
_NOUNS_HAVE_CAPITALS = ("de", "lb")
# A gap would break a short text. A long one can spare words, and many stand-ins would swamp it.
_SOME_NAME, _SOME_WORD, _WORDS_TO_SPARE = "Alex", "x", 50
# Where English has several everyday words, other languages write one, and longer than any surname.
_COMPOUND, _PART, _JOINTS = range(14, 41), 4, ("", "s", "n", "en", "es")


def without_rare_numbers(texts: Sequence[str]) -> list[str]:
    """Each gives way to one of the same shape. A lone digit points to no one, and stays."""
    numbered = list(filter(_DIGIT.search, texts))
    numbers = count_rows(numbered, _finder(_NUMBER))
    prefixes = count_rows(numbered, lambda text: _finder(_WORD)(" ".join(_NUMBER.findall(text))))

    def letters(found: regex.Match[str]) -> str:
        return found[0] if prefixes[found[0].casefold()] >= FEWEST_ROWS else "x" * len(found[0])

    def number(found: regex.Match[str]) -> str:
        if len(found[0]) == 1 or numbers[found[0].casefold()] >= FEWEST_ROWS:
            return found[0]
        return _DIGIT.sub(lambda digit: str(digit.end() % 10), _WORD.sub(letters, found[0]))

    return [_NUMBER.sub(number, text) if _DIGIT.search(text) else text for text in texts]


def without_rare_names(texts: Sequence[str], language: str) -> list[str]:
    """Nor rare numbers. Terms that few people use go too, as nothing tells them from names."""
    texts = without_rare_numbers(texts)
    words = count_rows(texts, _finder(_WORD))
    names = _Names(language, words)

    def word(is_long: bool, found: regex.Match[str]) -> str:
        if words[found[0].casefold()] >= FEWEST_ROWS or not names.may_be_one(found):
            return found[0]
        return "" if is_long else _SOME_NAME if found[0][0].isupper() else _SOME_WORD

    lengths = (len(_WORD.findall(text)) > _WORDS_TO_SPARE for text in texts)
    return [_WORD.sub(partial(word, long), text) for long, text in zip(lengths, texts, strict=True)]


def _finder(pattern: regex.Pattern[str]) -> Callable[[str], Iterable[str]]:
    return lambda text: map(str.casefold, pattern.findall(text))


class _Names:
    """Tells a name by its capital, by lists of names, or by its being no everyday word."""

    def __init__(self, language: str, words: Counter[str]) -> None:
        self._lists, self._language = lists_for(language), language
        everyday = sum(rows for word, rows in words.items() if self._frequency(word) >= _RARE)
        # Where the lists lack much of the language, being missing from them says nothing.
        fitting = language == "en" or everyday >= _EVERYDAY_SHARE * words.total()
        self._rare = _RARE if fitting else 0

    def may_be_one(self, found: regex.Match[str]) -> bool:
        word = found[0].casefold()
        if (frequency := self._frequency(word)) >= _COMMONER_THAN_ANY_NAME:
            return False
        return (
            (frequency < self._rare and not self._is_compound(word))
            or _countries_by_name()[word] >= (1 if frequency < _COMMON else _COUNTRIES_FOR_COMMON)
            or self._has_a_names_capital(found)
        )

    def _is_compound(self, word: str) -> bool:
        if self._language == "en" or len(word) not in _COMPOUND:
            return False
        starts = {0}
        for end in range(_PART, len(word) + 1):
            parts = (word[start:end] for start in starts if end - start >= _PART)
            if any(self._frequency(part) >= _RARE for part in parts):
                starts |= {end + len(own) for own in _JOINTS if word.startswith(own, end)}
        return len(word) in starts

    def _has_a_names_capital(self, found: regex.Match[str]) -> bool:
        return (
            found[0][0].isupper()
            and not found[0].isupper()
            and self._language not in _NOUNS_HAVE_CAPITALS
            and not _SENTENCE_START.match(found.string, found.start())
        )

    def _frequency(self, word: str) -> float:
        return max(words.get(word, 0.0) for words in self._lists)


@cache
def _countries_by_name() -> Counter[str]:
    """In how many of Faker's countries each word is part of a given name or a surname."""
    people, found = import_module("faker.providers.person"), Counter[str]()
    for country in pkgutil.iter_modules(people.__path__):
        own = vars(import_module(f"{people.__name__}.{country.name}").Provider)
        lists = (x for kind, x in own.items() if "names" in kind and isinstance(x, Iterable))
        found.update(set(_finder(_WORD)(" ".join(chain(*lists)))))
    return found
