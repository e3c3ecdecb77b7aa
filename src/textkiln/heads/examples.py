"""The rows that a head learns from."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from unicodedata import category, normalize

import numpy as np

# What fewer distinct rows have could point to one of them, and is never stored.
FEWEST_ROWS = 3


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    embeddings: np.ndarray
    classes: np.ndarray  # a number for each row; or, with several labels, a row of True and False

    def __add__(self, other: "Examples") -> "Examples":
        vectors = np.vstack([self.embeddings, other.embeddings])
        return Examples(
            self.texts + other.texts, vectors, np.concatenate([self.classes, other.classes])
        )

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples([self.texts[r] for r in rows], self.embeddings[rows], self.classes[rows])


@dataclass(frozen=True)
class Guesses:
    """Unlabelled texts, each shared out among the classes."""

    texts: list[str]
    embeddings: np.ndarray
    shares: np.ndarray


def indicator(classes: np.ndarray, count: int) -> np.ndarray:
    """(rows, classes), for either form of `classes`."""
    return classes if classes.ndim == 2 else classes[:, None] == np.arange(count)


class _Kept(dict[int, int | None]):
    """For `str.translate`: drops punctuation, spaces and control characters."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if category(chr(code))[0] in "PZC" else code)


_KEPT = _Kept()


def duplicate_key(text: str) -> str:
    """The same for texts that differ only in case, spaces, punctuation or Unicode form."""
    return normalize("NFKC", text).casefold().translate(_KEPT) or text.strip()


def count_rows(texts: Iterable[str], terms: Callable[[str], Iterable[str]]) -> Counter[str]:
    """How many of the texts have each term. Duplicates count once."""
    distinct = {duplicate_key(text): text for text in texts}.values()
    return Counter(chain.from_iterable(set(terms(text)) for text in distinct))


def distinct_rows(texts: Iterable[str]) -> np.ndarray:
    """Where each text comes first."""
    return np.unique(duplicate_groups(texts), return_index=True)[1]


def duplicate_groups(texts: Iterable[str]) -> np.ndarray:
    """A number for each text, shared by duplicates."""
    numbers: dict[str, int] = {}
    keys = map(duplicate_key, texts)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
