"""Turn misspelt words into the training words that they most likely are.

Frequencies are on the Zipf scale, log10 of the uses in a billion words: "the" is near 8, a rare
word near 2, and the general list ends at 1.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain, filterfalse, islice

from rapidfuzz.distance import DamerauLevenshtein

from textkiln.data.duplicates import FEWEST_ROWS, count_rows
from textkiln.encoders.reach import SPREAD
from textkiln.perturb.surface import LOOKALIKES
from textkiln.perturb.words import PROTECTED, PUNCTUATION, Edit, ordinary_words, replace_spans

_SHORTEST = 3
_SHORTEST_FOR_TWO_EDITS = 5
_WORDS_FOR_TWO_EDITS = 5000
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
    """Changes only lower-case words that `counts` lacks.

    It has the commonest first. A word counted 0 times is known from elsewhere, and comes second.
    """

    def __init__(
        self, counts: Mapping[str, int], is_word: Callable[[str], bool], language: str = "en"
    ) -> None:
        self.counts, self._language, self._total = counts, language, sum(counts.values())
        self._is_word = is_word
        self._settled: set[str] = set()  # stretches between spaces that hold no unknown word
        self._repaired = lru_cache(maxsize=50_000)(self._repair)

    def __call__(self, text: str) -> str:
        stretches = text.split()
        if all(map(self._settles, filterfalse(self._settled.__contains__, stretches))):
            return text
        edits = [edit for edit in self._edits(text) if edit[2] != text[edit[0] : edit[1]]]
        # A few odd words in a long text are more often terms than typos, and matter little anyway.
        return (
            replace_spans(text, edits) if len(stretches) <= _WORDS_PER_EDIT * len(edits) else text
        )

    def _settles(self, part: str) -> bool:
        word = part.strip(PUNCTUATION)  # If the stretch is a word at all, it is this one.
        known = bool(self.counts.get(word)) or not word[:1].islower() or not word.isalnum()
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
                if word + rest in self.counts and self._is_split(word, rest):
                    yield start, spans.pop()[1], word + rest
                    continue
            if word not in self.counts:
                yield start, end, self._repaired(word)

    def _is_split(self, first: str, second: str) -> bool:
        if {first, second} & PROTECTED or all(map(self.counts.get, (first, second))):
            return False
        apart = self._general(first) + self._general(second) - 9
        return self._general(first + second) - _JOIN_COST > apart

    def _repair(self, word: str) -> str:
        latin = word.translate(_TO_LATIN)
        # A word wholly in another alphabet may be meant, unless it is a single letter.
        if latin != word and latin.isascii() and (len(word) == 1 or any(map(str.isascii, word))):
            if latin in self.counts or len(word) > 1:
                return latin
        if len(word) < _SHORTEST or word in PROTECTED or self._is_word(word):
            return word
        if self._general(word) >= _SURELY_MEANT:
            return word
        return self._nearest(word, 1) or self._split(word) or self._nearest(word, 2) or word

    def _nearest(self, word: str, edits: int) -> str | None:
        if edits > 1 and len(word) < _SHORTEST_FOR_TWO_EDITS:
            return None
        index = self._two_edit_index if edits > 1 else self._one_edit_index
        near = {known for key in _shortenings(word, edits) for known in index.get(key, ())}
        # Another start is more often another word than a slip: "deactivate", "unblocked".
        near = {k for k in near if k[0] == word[0] or (edits == 1 and k[1:] != word[1:])}
        # So is a word with a letter before it: "afebrile".
        near -= {word[1:]} if word[0] != word[1] else set()
        near = {k for k in near if DamerauLevenshtein.distance(word, k) <= edits}
        near = {k for k in near if self._outweighs(self._here(k), word, edits)}
        return max(near, key=lambda k: (k[0] == word[0], self._weight(k), k), default=None)

    def _split(self, word: str) -> str | None:
        """Two training words run together."""
        pairs = ((word[:at], word[at:]) for at in range(1, len(word)))
        known = [(a, b) for a, b in pairs if a in self.counts and b in self.counts]
        known = [
            (a, b) for a, b in known if self._outweighs(self._here(a) + self._here(b) - 9, word, 1)
        ]
        best = max(known, key=lambda ab: math.prod(map(self._weight, ab)), default=None)
        return " ".join(best) if best else None

    def _weight(self, word: str) -> float:
        return self.counts[word] or 10 ** (self._general(word) - 9)

    def _outweighs(self, frequency: float, word: str, edits: int) -> bool:
        return frequency - edits * _EDIT_COST > self._general(word)

    def _here(self, word: str) -> float:
        """A training word's frequency. A few texts make every word of theirs look common."""
        share = self.counts[word] / max(self._total, 1e5)
        return max(self._general(word), 9 + math.log10(share or 1e-9))

    def _general(self, word: str) -> float:
        return 9 + math.log10(max(words.get(word.casefold(), 1e-9) for words in self._word_lists))

    @cached_property
    def _word_lists(self) -> list[dict[str, float]]:
        """English words turn up in every language."""
        import wordfreq

        known = {"en", self._language} & wordfreq.available_languages().keys()
        return [wordfreq.get_frequency_dict(language) for language in known]

    @cached_property
    def _one_edit_index(self) -> dict[str, list[str]]:
        return _index((word for word in self.counts if len(word) >= _SHORTEST), 1)

    @cached_property
    def _two_edit_index(self) -> dict[str, list[str]]:
        long_enough = (word for word in self.counts if len(word) >= _SHORTEST_FOR_TWO_EDITS)
        return _index(islice(long_enough, _WORDS_FOR_TWO_EDITS), 2)


def _index(words: Iterable[str], edits: int) -> dict[str, list[str]]:
    index = defaultdict(list)
    for word in words:
        for key in _shortenings(word, edits):
            index[key].append(word)
    return index


def _shortenings(word: str, edits: int) -> set[str]:
    """The word less up to so many letters. Words that many edits apart share one of these."""
    found = {word}
    for _ in range(edits):
        found |= {short[:at] + short[at + 1 :] for short in found for at in range(len(short))}
    return found
