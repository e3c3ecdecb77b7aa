"""Turn misspelt words into the training words that they most likely are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from textkiln.perturb.words import ordinary_words, replace_spans

_SHORTEST = 3
_SHORTEST_FOR_TWO_EDITS = 7
_LONGEST = 24
_VOCABULARY = 50_000
# Far more than any encoder or the n-grams read.
_CHARACTERS = 20_000


def count_words(texts: Iterable[str]) -> dict[str, int]:
    heads = (text[:_CHARACTERS] for text in texts)
    words = (text[start:end].lower() for text in heads for start, end in ordinary_words(text))
    return dict(Counter(word for word in words if len(word) <= _LONGEST).most_common(_VOCABULARY))


class SpellingRepair:
    """Changes only lower-case words that neither the training data nor the encoder knows."""

    def __init__(self, counts: Mapping[str, int], is_word: Callable[[str], bool]) -> None:
        self.counts = counts
        self._is_word = is_word
        self._repaired = lru_cache(maxsize=50_000)(self._repair)

    def __call__(self, text: str) -> str:
        text = text[:_CHARACTERS]
        edits = []
        for start, end in ordinary_words(text):
            word = text[start:end]
            if word not in self.counts and word.islower() and _SHORTEST <= len(word) <= _LONGEST:
                edits.append((start, end, self._repaired(word)))
        return replace_spans(text, edits)

    def __reduce__(self) -> tuple:
        return type(self), (self.counts, self._is_word)  # A cache cannot be copied.

    def _repair(self, word: str) -> str:
        if self._is_word(word):
            return word
        near = {known for key in _shortenings(word) for known in self._by_shortening.get(key, ())}
        best = [known for known in near if _one_edit_apart(word, known)]
        if not best and len(word) >= _SHORTEST_FOR_TWO_EDITS:
            # The same first letters rule out a prefix, as between "unblocked" and "blocked".
            best = [known for known in near if known[:2] == word[:2]]
        # People rarely get the first letter wrong.
        return max(best, key=lambda k: (k[0] == word[0], self.counts[k], k), default=word)

    @cached_property
    def _by_shortening(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for word in self.counts:
            if len(word) >= _SHORTEST:
                for key in set(_shortenings(word)):
                    index[key].append(word)
        return index


def _shortenings(word: str) -> Iterator[str]:
    """The word, and the word less any one letter. Words one edit apart share one of these."""
    yield word
    for at in range(len(word)):
        yield word[:at] + word[at + 1 :]


def _one_edit_apart(first: str, second: str) -> bool:
    at = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
    if at is None:
        return abs(len(first) - len(second)) == 1
    first, second = first[at:], second[at:]
    swapped = first[1:2] + first[0] + first[2:]
    return second in (first[1:], swapped) or second[1:] in (first, first[1:])
