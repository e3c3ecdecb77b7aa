"""Where words and sentences end, by Unicode's rules for every script."""

from collections.abc import Iterator

import regex

_ENDS = r"[\p{Sentence_Terminal}…།]"
# Those that are no decimal point and stand in no address, and so need no space after them.
_CLEAR_ENDS = r"[\p{Sentence_Break=STerm}--[!?]]"
_CLOSERS = r"""[\p{Pe}\p{Pf}"']*"""

# It is a pattern for `regex`, as are the marks that end a clause.
SENTENCE_END = rf"(?V1)(?:{_ENDS}{_CLOSERS}(?=\s)|{_CLEAR_ENDS}{_CLOSERS})"
PAUSE = r"[\p{Terminal_Punctuation}…]"

_BETWEEN_SENTENCES = regex.compile(rf"(?V1)(?<={_ENDS})\s+|(?<={_CLEAR_ENDS})|\s*\n\s*")
_END = regex.compile(_ENDS)
_WORD = regex.compile(r"[\p{L}\p{N}\p{So}]")
_MEANINGFUL = regex.compile(r"\p{L}[\p{L}\p{M}]|[\p{Han}\p{Hangul}]")


def sentences(text: str) -> list[str]:
    """ICU's own rule would not cut before a lower-case letter, as casual writing needs."""
    return [part.strip() for part in _BETWEEN_SENTENCES.split(text)]


def ends_sentences(mark: str) -> bool:
    return bool(_END.fullmatch(mark))


def segments(text: str) -> Iterator[tuple[int, int]]:
    """The spans of its words and of all between them. Unspaced scripts go by ICU's dictionaries."""
    from icu4py.breakers import WordBreaker  # Predicting does without it.

    return iter(WordBreaker(text.encode(errors="replace").decode(), "en").segments())


def words(text: str) -> list[tuple[int, int]]:
    """Their spans. Numbers and emoji count too."""
    return [(start, end) for start, end in segments(text) if _WORD.search(text, start, end)]


def has_word(text: str) -> bool:
    """Which a lone letter or a number is not."""
    return bool(_MEANINGFUL.search(text))
