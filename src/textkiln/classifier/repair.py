"""Turn misspelt words into the training words that they most likely are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice

from rapidfuzz.distance import DamerauLevenshtein

from textkiln.perturb.surface import LOOKALIKES
from textkiln.perturb.words import PROTECTED, Edit, ordinary_words, replace_spans

_SHORTEST = 3
_SHORTEST_FOR_TWO_EDITS = 5
_WORDS_FOR_TWO_EDITS = 5000
_LONGEST = 24
_VOCABULARY = 50_000
# Far more than any encoder or the n-grams read.
_CHARACTERS = 20_000
_TO_LATIN = str.maketrans({other: latin for latin, other in LOOKALIKES.items()})


def count_words(texts: Iterable[str]) -> dict[str, int]:
    heads = (text[:_CHARACTERS] for text in texts)
    words = (text[start:end].lower() for text in heads for start, end in ordinary_words(text))
    return dict(Counter(word for word in words if len(word) <= _LONGEST).most_common(_VOCABULARY))


class SpellingRepair:
    """Changes only lower-case words that the training data lacks. `counts` is commonest first."""

    def __init__(self, counts: Mapping[str, int], is_word: Callable[[str], bool]) -> None:
        self.counts = counts
        self._is_word = is_word
        self._repaired = lru_cache(maxsize=50_000)(self._repair)

    def __call__(self, text: str) -> str:
        text = text[:_CHARACTERS]
        return replace_spans(text, self._edits(text))

    def __reduce__(self) -> tuple:
        return type(self), (self.counts, self._is_word)  # A cache cannot be copied.

    def _edits(self, text: str) -> Iterator[Edit]:
        spans = [(a, b) for a, b in ordinary_words(text) if text[a].islower() and b - a <= _LONGEST]
        spans.reverse()
        while spans:
            start, end = spans.pop()
            word = text[start:end]
            if spans and text[end : spans[-1][0]] == " ":
                rest = text[slice(*spans[-1])]
                if word + rest in self.counts and not (word in self.counts and rest in self.counts):
                    yield start, spans.pop()[1], word + rest
                    continue
            if word not in self.counts:
                yield start, end, self._repaired(word)

    def _repair(self, word: str) -> str:
        latin = word.translate(_TO_LATIN)
        # A word wholly in another alphabet may be meant, unless it is a single letter.
        if latin != word and latin.isascii() and (len(word) == 1 or any(map(str.isascii, word))):
            if latin in self.counts or len(word) > 1:
                return latin
        if len(word) < _SHORTEST or word in PROTECTED or self._is_word(word):
            return word
        return self._nearest(word, 1) or self._split(word) or self._nearest(word, 2) or word

    def _nearest(self, word: str, edits: int) -> str | None:
        if edits > 1 and len(word) < _SHORTEST_FOR_TWO_EDITS:
            return None
        index = self._two_edit_index if edits > 1 else self._one_edit_index
        near = {known for key in _shortenings(word, edits) for known in index.get(key, ())}
        # Another start is more often another word than a slip: "deactivate", "unblocked".
        near = {k for k in near if k[0] == word[0] or (edits == 1 and k[1:] != word[1:])}
        near = {k for k in near if DamerauLevenshtein.distance(word, k) <= edits}
        return max(near, key=lambda k: (k[0] == word[0], self.counts[k], k), default=None)

    def _split(self, word: str) -> str | None:
        """Two training words run together."""
        pairs = ((word[:at], word[at:]) for at in range(1, len(word)))
        known = [(a, b) for a, b in pairs if a in self.counts and b in self.counts]
        best = max(known, key=lambda ab: self.counts[ab[0]] * self.counts[ab[1]], default=None)
        return " ".join(best) if best else None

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
