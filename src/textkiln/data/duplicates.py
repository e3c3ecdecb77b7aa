"""Texts that differ only in how they are typed count as one row."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from unicodedata import category, normalize

import numpy as np

# What fewer distinct rows have could point to one of them, and is never stored.
FEWEST_ROWS = 3


class _Kept(dict[int, int | None]):
    """For `str.translate`: drops punctuation, spaces and control characters."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if category(chr(code))[0] in "PZC" else code)


_KEPT = _Kept()
# Punctuation that says something: an emoticon, a number's sign or decimal mark, and some signs.
_SIGNS = re.compile(
    r"[:;=]['-]?(?:[()\[\]]+|[/\\*](?![\w/\\]))|\)\)+|(?<!\w)[-–](?=\d)|(?<=\d)[.,](?=\d)|[#%&]"
)
_AS_SYMBOLS = 0x2800  # Braille has a symbol for each byte.


def duplicate_key(text: str) -> str:
    """The same for texts that differ only in case, spaces, plain punctuation or Unicode form.

    Labelling projects store ids that follow from it.
    """
    return letters_key(_SIGNS.sub(_as_symbols, normalize("NFKC", text))) or text.strip()


def letters_key(text: str) -> str:
    return normalize("NFKC", text).casefold().translate(_KEPT)


def signs_in(key: str) -> list[str]:
    return [letter for letter in key if category(letter)[0] == "S"]


def _as_symbols(signs: re.Match[str]) -> str:
    return "".join(chr(_AS_SYMBOLS + ord(own) % 256) for own in signs[0])


def distinct_texts(texts: Iterable[str]) -> list[str]:
    return list({duplicate_key(text): text for text in texts}.values())


def count_rows(texts: Iterable[str], terms: Callable[[str], Iterable[str]]) -> Counter[str]:
    """How many of the texts have each term. Duplicates count once."""
    return Counter(chain.from_iterable(set(terms(text)) for text in distinct_texts(texts)))


def distinct_rows(texts: Iterable[str]) -> np.ndarray:
    """Where each text comes first."""
    return np.unique(duplicate_groups(texts), return_index=True)[1]


def duplicate_groups(texts: Iterable[str]) -> np.ndarray:
    """A number for each text, shared by duplicates."""
    return numbered(map(duplicate_key, texts))


def numbered(values: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
