"""Slips of the finger on a QWERTY keyboard."""

from random import Random

from textkiln.perturb.words import ordinary_words, replace_spans

_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_PLACES = {
    key: (row, column + row / 2)
    for row, keys in enumerate(_ROWS)
    for column, key in enumerate(keys)
}
NEIGHBOURS = {
    key: [
        k for k, (r, c) in _PLACES.items() if k != key and max(abs(r - row), abs(c - column)) <= 1
    ]
    for key, (row, column) in _PLACES.items()
}


def mistype(word: str, rng: Random) -> str:
    """Drop, swap, add or replace one letter after the first."""
    at = rng.randrange(1, len(word))
    letter = word[at]
    near = rng.choice(NEIGHBOURS.get(letter, [letter]))
    edits = [word[:at] + new + word[at + 1 :] for new in ("", near, letter + near)]
    edits.append(word[:at] + word[at + 1 : at + 2] + letter + word[at + 2 :])
    return rng.choice([edit for edit in edits if edit != word])


def add_typos(text: str, rng: Random, rate: float = 0.3) -> str:
    spans = [(a, b) for a, b in ordinary_words(text) if b - a >= 4 and rng.random() < rate]
    return replace_spans(text, [(a, b, mistype(text[a:b], rng)) for a, b in spans])
