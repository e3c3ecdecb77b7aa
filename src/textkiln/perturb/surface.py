"""Changes to how a text is typed. Each function offers one edit for every place that it could."""

from collections.abc import Iterator
from itertools import pairwise
from random import Random

import regex

from textkiln.data.segments import PAUSE
from textkiln.perturb.words import Edit, changeable_words

_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_PLACES = {key: (y, x + y / 2) for y, keys in enumerate(_ROWS) for x, key in enumerate(keys)}
_NEIGHBOURS = {
    key: [k for k, (r, c) in _PLACES.items() if k != key and max(abs(r - y), abs(c - x)) <= 1]
    for key, (y, x) in _PLACES.items()
}
# Latin letters, and the Cyrillic or Greek ones that are drawn the same.
LOOKALIKES = dict(zip("aceijopsxyv", "асеіјорѕхуν", strict=True))
_PUNCTUATION = regex.compile(rf"(?V1)(?<=[^\W\d])[.,!?;:]+(?=\s|$)|[{PAUSE}--[\p{{ASCII}}…]]+")


def mistype(word: str, rng: Random) -> str:
    """Drop, swap, add or replace one letter after the first, as on a QWERTY keyboard."""
    at = rng.randrange(1, len(word))
    letter = word[at]
    near = rng.choice(_NEIGHBOURS.get(letter, [letter]))
    edits = [word[:at] + new + word[at + 1 :] for new in ("", near, letter + near)]
    edits.append(word[:at] + word[at + 1 : at + 2] + letter + word[at + 2 :])
    return rng.choice([edit for edit in edits if edit != word])


def typos(text: str, rng: Random) -> Iterator[Edit]:
    for start, end in changeable_words(text):
        if end - start >= 4:
            yield start, end, mistype(text[start:end], rng)


def multi_typos(text: str, rng: Random) -> Iterator[Edit]:
    """Two edits in a word, or three in a long one."""
    for start, end in changeable_words(text):
        if len(word := text[start:end]) >= 5:
            for _ in range(3 if len(word) >= 10 else 2):
                word = mistype(word, rng)
            yield start, end, word


def spacing(text: str, rng: Random) -> Iterator[Edit]:
    """Run a word into the next one, or split it."""
    for (start, end), (following, _) in pairwise([*changeable_words(text), (0, 0)]):
        edits = [(end, following, "")] if text[end:following] == " " else []
        if end - start >= 5:
            at = rng.randrange(start + 2, end - 1)
            edits.append((start, end, f"{text[start:at]} {text[at:end]}"))
        if edits:
            yield rng.choice(edits)


def case_punctuation(text: str, rng: Random) -> Iterator[Edit]:
    recase = rng.choice([str.upper, str.title, str.lower])
    for start, end in changeable_words(text):
        yield start, end, recase(text[start:end])
    for mark in _PUNCTUATION.finditer(text):
        yield mark.start(), mark.end(), rng.choice(["", mark[0] * 3])


def lookalikes(text: str, rng: Random) -> Iterator[Edit]:
    for start, end in changeable_words(text):
        if places := [at for at in range(start, end) if text[at] in LOOKALIKES]:
            at = rng.choice(places)
            yield start, end, text[start:at] + LOOKALIKES[text[at]] + text[at + 1 : end]
