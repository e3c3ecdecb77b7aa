"""The rows that a head learns from."""

from dataclasses import dataclass
from unicodedata import category, normalize

import numpy as np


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


def duplicate_groups(texts: list[str]) -> np.ndarray:
    """A number for each text, shared by duplicates."""
    numbers: dict[str, int] = {}
    keys = map(duplicate_key, texts)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
