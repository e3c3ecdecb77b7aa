"""Name each group of texts by the words that are common in it and rare elsewhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from textkiln.data import segments
from textkiln.data.language import main_language
from textkiln.data.word_lists import lists_for

_CHARACTERS, _LONGEST_WORD = 2000, 40
_IN_A_NAME, _IN_A_DESCRIPTION = 3, 8
_AS_TELLING = 0.5  # as a name's best word, to be in the name too
_FEWEST_TEXTS = 3  # A rarer word may be someone's name, and a class's words go into models.


def names_for(groups: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Each one's name, which no other has, and more of its words."""
    worded = [[list(dict.fromkeys(_words(text))) for text in group] for group in groups]
    overall = Counter(word for group in worded for text in group for word in text)
    language = main_language([text for own in groups for text in own])
    total, everyday = sum(map(len, groups)), lists_for(language, small=True)

    def weight(word: str) -> float:
        plainness = (-math.log10(max(own.get(word, 1e-9) for own in everyday)) - 2.6) / 1.3
        return math.log(1 + total / overall[word]) * min(max(plainness, 0.05), 1)

    found: dict[str, str] = {}
    for group in worded:
        places = defaultdict(list)
        for text in group:
            for place, word in enumerate(text):
                places[word].append(place / len(text))
        scores = {w: len(p) * weight(w) for w, p in places.items() if overall[w] >= _FEWEST_TEXTS}
        best = _distinct(sorted(scores, key=lambda word: -scores[word]))
        telling = sum(scores[word] >= _AS_TELLING * scores[best[0]] for word in best[:_IN_A_NAME])
        order = {word: sum(places[word]) / len(places[word]) for word in best}
        names = [" ".join(sorted(best[:n], key=order.__getitem__)) for n in range(telling, 6) if n]
        numbered = (f"{names[0] or 'theme'} {number}" for number in count(1 + bool(best)))
        name = next((own for own in names if own and own not in found), None)
        found[name or next(own for own in numbered if own not in found)] = ", ".join(best)
    return list(found.items())


def _words(text: str) -> Iterator[str]:
    text = text[:_CHARACTERS].lower().replace("’", "'")
    # Unicode's rules end a word at a hyphen, but not at an underscore.
    for start, end in segments.words(text.replace("-", "_")):
        if segments.has_word(word := text[start:end].strip("-_")) and len(word) <= _LONGEST_WORD:
            yield word


def _distinct(words: list[str]) -> list[str]:
    """The first few, without other forms of the same word."""
    kept: list[str] = []
    for word in words[: 3 * _IN_A_DESCRIPTION]:
        stems = ((own[:4], word[:4]) for own in kept if min(len(own), len(word)) > 3)
        parts = {part for own in kept for part in own.split("-")}
        if parts.isdisjoint(word.split("-")) and not any(one == other for one, other in stems):
            kept.append(word)
    return kept[:_IN_A_DESCRIPTION]
