"""Turn misspelt words into the training words that they most likely are.

Frequencies are on the Zipf scale, log10 of the uses in a billion words: "the" is near 8, a rare
word near 2, and the general list ends at 1.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, pairwise

from textkiln.data.duplicates import FEWEST_ROWS, count_rows
from textkiln.data.word_lists import lists_for
from textkiln.encoders.reach import SPREAD
from textkiln.model.lexicon import SHORTEST, SHORTEST_FOR_TWO_EDITS, Lexicon
from textkiln.perturb.surface import LOOKALIKES
from textkiln.perturb.words import PROTECTED, PUNCTUATION, Edit, ordinary_words, replace_spans

_LONGEST = 24
_VOCABULARY = 50_000
_SETTLED = 200_000
_TO_LATIN = str.maketrans({other: latin for latin, other in LOOKALIKES.items()})
# The general list holds common misspellings too, so being on it proves little. A word this common
# is taken as meant; a rarer one gives way only to a word that is commoner by this much an edit.
_SURELY_MEANT = 2.5
_EDIT_COST = 2.0
_JOIN_COST = 3.0
_WORDS_PER_EDIT = 50


def count_words(texts: Iterable[str]) -> dict[str, int]:
    """The commonest first. A rare word could be a name, and the order met would spell out rows."""
    texts = SPREAD.excerpts(texts)
    uses, rows = Counter(chain.from_iterable(map(_words, texts))), count_rows(texts, _words)
    kept = sorted(word for word in uses if rows[word] >= FEWEST_ROWS)
    return dict(Counter({word: uses[word] for word in kept}).most_common(_VOCABULARY))


def _words(text: str) -> Iterator[str]:
    return (text[a:b].lower() for a, b in ordinary_words(text) if b - a <= _LONGEST)


class SpellingRepair:
    """Changes only lower-case words that the lexicon lacks."""

    def __init__(self, words: Lexicon, language: str = "en") -> None:
        self._words, self._language, self._total = words, language, sum(words.counts.values())
        self._settled: set[str] = set()  # stretches between spaces that hold no unknown word
        self._repaired = lru_cache(maxsize=50_000)(self._repair)

    def __call__(self, text: str) -> str:
        stretches = text.split()
        if self._settled.issuperset(stretches) or not self._may_change(stretches):
            return text
        edits = [edit for edit in self._edits(text) if edit[2] != text[edit[0] : edit[1]]]
        # A few odd words in a long text are more often terms than typos, and matter little anyway.
        return (
            replace_spans(text, edits) if len(stretches) <= _WORDS_PER_EDIT * len(edits) else text
        )

    def _may_change(self, stretches: list[str]) -> bool:
        """Far quicker than finding the edits."""
        for at, part in enumerate(stretches):
            if part in self._settled or self._settles(part):
                continue
            if len(word := part.strip(PUNCTUATION)) > _LONGEST:
                continue
            if self._repaired(word) != word:
                return True
            for one, other in pairwise(stretches[max(at - 1, 0) : at + 2]):
                if (one + other).strip(PUNCTUATION) in self._words:
                    return True
        return False

    def _settles(self, part: str) -> bool:
        word = part.strip(PUNCTUATION)  # If the stretch is a word at all, it is this one.
        known = word in self._words.counts or not word[:1].islower() or not word.isalnum()
        if known and len(part) <= _LONGEST and len(self._settled) < _SETTLED:
            self._settled.add(part)
        return known

    def _edits(self, text: str) -> Iterator[Edit]:
        spans = [(a, b) for a, b in ordinary_words(text) if text[a].islower() and b - a <= _LONGEST]
        spans.reverse()
        while spans:
            start, end = spans.pop()
            word = text[start:end]
            if spans and text[end : spans[-1][0]] == " ":
                rest = text[slice(*spans[-1])]
                if word + rest in self._words and self._is_split(word, rest):
                    yield start, spans.pop()[1], word + rest
                    continue
            yield start, end, self._repaired(word)

    def _is_split(self, first: str, second: str) -> bool:
        if {first, second} & PROTECTED or {first, second} <= self._words.counts.keys():
            return False
        apart = self._general(first) + self._general(second) - 9
        return self._general(first + second) - _JOIN_COST > apart

    def _repair(self, word: str) -> str:
        if word in self._words:
            return word
        latin = word.translate(_TO_LATIN)
        # A word wholly in another alphabet may be meant, unless it is a single letter.
        if latin != word and latin.isascii() and (len(word) == 1 or any(map(str.isascii, word))):
            if latin in self._words or len(word) > 1:
                return latin
        if len(word) < SHORTEST or word in PROTECTED or self._general(word) >= _SURELY_MEANT:
            return word
        if self._words.is_whole(word):
            return word
        return self._nearest(word, 1) or self._split(word) or self._nearest(word, 2) or word

    def _nearest(self, word: str, edits: int) -> str | None:
        if edits > 1 and len(word) < SHORTEST_FOR_TWO_EDITS:
            return None
        near = self._words.near(word, edits)
        near = (k for k in near if self._outweighs(self._here(k), word, edits))
        near = filter(self._words.is_common, near) if edits > 1 else near
        return max(near, key=lambda k: (k[0] == word[0], self._weight(k), k), default=None)

    def _split(self, word: str) -> str | None:
        """Two training words run together."""
        pairs = ((word[:at], word[at:]) for at in range(1, len(word)))
        known = [(a, b) for a, b in pairs if a in self._words and b in self._words]
        known = [
            (a, b) for a, b in known if self._outweighs(self._here(a) + self._here(b) - 9, word, 1)
        ]
        best = max(known, key=lambda ab: math.prod(map(self._weight, ab)), default=None)
        return " ".join(best) if best else None

    def _weight(self, word: str) -> float:
        return self._words.counts.get(word) or 10 ** (self._general(word) - 9)

    def _outweighs(self, frequency: float, word: str, edits: int) -> bool:
        return frequency - edits * _EDIT_COST > self._general(word)

    def _here(self, word: str) -> float:
        """A training word's frequency. A few texts make every word of theirs look common."""
        share = self._words.counts.get(word, 0) / max(self._total, 1e5)
        return max(self._general(word), 9 + math.log10(share or 1e-9))

    def _general(self, word: str) -> float:
        word = word.casefold()
        return 9 + math.log10(max([words.get(word, 1e-9) for words in self._word_lists]))

    @cached_property
    def _word_lists(self) -> list[dict[str, float]]:
        return lists_for(self._language)
