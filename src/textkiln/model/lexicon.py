"""The words that spelling is repaired to. Nothing is worked out before a text needs it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain, islice, repeat

from rapidfuzz import process
from rapidfuzz.distance import OSA, DamerauLevenshtein

SHORTEST, SHORTEST_FOR_TWO_EDITS = 3, 5
_WORDS_FOR_TWO_EDITS = 5000


class Lexicon:
    """The training words, and after them the `everyday` ones that the encoder knows whole.

    Both have the commonest first.
    """

    def __init__(
        self,
        counts: Mapping[str, int],
        is_whole: Callable[[str], bool],
        everyday: Callable[[], list[str]] = list,
    ) -> None:
        self.counts, self.is_whole, self._everyday = counts, lru_cache(200_000)(is_whole), everyday

    def __contains__(self, word: str) -> bool:
        return word in self.counts or (word in self._listed and self.is_whole(word))

    def near(self, word: str, edits: int) -> Iterator[str]:
        """Another start is more often another word than a slip: "deactivate", "afebrile"."""
        shortest = SHORTEST_FOR_TWO_EDITS if edits > 1 else SHORTEST
        lengths = range(max(len(word) - edits, shortest), len(word) + edits + 1)
        # OSA is far faster, and counts one more where a swap has a letter put within it.
        alike = [*chain(*map(self._by_start.get(word[0], {}).get, lengths, repeat(())))]
        close = process.extract_iter(word, alike, scorer=OSA.distance, score_cutoff=2 * edits - 1)
        found = [own for own, *_ in close if DamerauLevenshtein.distance(word, own) <= edits]
        if edits == 1:
            others = (word[1::-1] + word[2:], *(letter + word for letter in self._by_start))
            found += self._listed.keys() & others
        return filter(self.__contains__, found)

    def is_common(self, word: str) -> bool:
        """Enough to be meant by a word that is two edits away."""
        return word in self._commonest_trained or word in self._commonest

    @cached_property
    def _listed(self) -> dict[str, None]:
        return dict.fromkeys(chain(self.counts, self._everyday()))

    @cached_property
    def _by_start(self) -> dict[str, dict[int, list[str]]]:
        found: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for word in self._listed:
            found[word[:1]][len(word)].append(word)
        return found

    @cached_property
    def _commonest_trained(self) -> set[str]:
        return self._first(iter(self.counts))

    @cached_property
    def _commonest(self) -> set[str]:
        return self._first(iter(self._listed))

    def _first(self, words: Iterator[str]) -> set[str]:
        long_enough = (word for word in words if len(word) >= SHORTEST_FOR_TWO_EDITS)
        return set(islice(filter(self.__contains__, long_enough), _WORDS_FOR_TWO_EDITS))
