"""How much of a long text is read, and which parts of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

from textkiln.errors import require

# Stored models and site summaries depend on all of these.
CHARACTERS = 20_000
_STRETCH, _LONGEST_WORD = 1250, 30


@dataclass(frozen=True)
class Reach:
    """The default is how models up to format version 2 read: a text's start, and no more."""

    characters: int = CHARACTERS
    spread: bool = False

    def __post_init__(self) -> None:
        whole = isinstance(self.characters, Integral) and self.characters > 0
        require(whole and isinstance(self.spread, bool), f"{self} is not a way to read a text")

    def __call__(self, text: str) -> str:
        """The text if it fits. Or else its start, or stretches from its start to its end."""
        if len(text) <= self.characters or not self.spread:
            return text[: self.characters]
        if len(text := text.strip()) <= self.characters:
            return text
        count = max(2, self.characters // _STRETCH)
        size = self.characters // count - 1
        starts = spaced_out(len(text), size, count)
        return "\n".join(_whole_words(text, start, start + size) for start in starts)

    def excerpts(self, texts: Iterable[str]) -> list[str]:
        """Texts that later steps can read whole. Without `spread`, each step makes its own cut."""
        return list(map(self, texts) if self.spread else texts)


START, SPREAD = Reach(), Reach(spread=True)


def spaced_out(length: int, size: int, count: int) -> list[int]:
    """Where `count` stretches of `size` start: the first at 0, and the last to end at `length`."""
    return [n * (length - size) // (count - 1) for n in range(count)]


def _whole_words(text: str, start: int, end: int) -> str:
    """Half a word would read as a typo. Some scripts have no spaces, and are cut anywhere."""
    if start > 0:
        start = max(start, text.find(" ", start - 1, start + _LONGEST_WORD) + 1)
    if end < len(text) and (space := text.rfind(" ", end - _LONGEST_WORD, end + 1)) >= 0:
        end = space
    return text[start:end]
