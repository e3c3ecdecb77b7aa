"""Which rows are so closely related that one gives away another's label."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from rapidfuzz import fuzz

from textkiln._support.chunks import chunks
from textkiln.data.duplicates import duplicate_key, numbered

# Links that chain would make one group of the whole table, and leave nothing to learn from.
_LARGEST_SHARE, _ALWAYS_ALLOWED = 0.1, 10
_FEWEST_VALUES = 10  # A column with fewer is a category, which new rows will have too.
_CHARACTERS, _ALIKE = 1000, 85  # of a text; the percentage of them that near copies share
_GRAM, _BANDS, _HASHES_A_BAND = 4, 12, 3

Link = tuple[int, int]


def related_groups(
    texts: Sequence[str], copies: np.ndarray, columns: Sequence[Sequence[str]], classes: np.ndarray
) -> np.ndarray:
    """A number for each row, shared by copies, near copies, and rows with a cell in common."""
    keys = [list(map(duplicate_key, column)) for column in columns]
    keys = sorted((own for own in keys if len(set(own)) >= _FEWEST_VALUES), key=lambda k: len({*k}))
    groups = merged(copies, chain(*map(equal_pairs, keys), _near_copies(texts, copies)))
    # If a whole class is one group, that is how its texts are written, and new ones will be too.
    spans = np.bincount(np.unique(np.column_stack([classes, groups]), axis=0)[:, 0])
    whole = np.isin(copies, copies[spans[classes] == 1])
    return numbered(np.where(whole, -1 - copies, groups).tolist())


def merged(groups: np.ndarray, links: Iterable[Link]) -> np.ndarray:
    """With the linked rows' groups joined, in that order, as far as they stay small."""
    own, sizes = groups.tolist(), np.bincount(groups).tolist()
    parents, largest = list(range(len(sizes))), max(_LARGEST_SHARE * len(own), _ALWAYS_ALLOWED)

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    for one, other in links:
        a, b = root(own[one]), root(own[other])
        if a != b and sizes[a] + sizes[b] <= largest:
            parents[b], sizes[a] = a, sizes[a] + sizes[b]
    return numbered(map(root, own))


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[Link]:
    """Each row with the last one before it that has the same key, unless that is empty."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    rows.pop("", None)
    return (pair for own in rows.values() for pair in pairwise(own))


def _near_copies(texts: Sequence[str], copies: np.ndarray) -> Iterator[Link]:
    """MinHash proposes pairs, in time that grows in step with the rows."""
    rows = np.unique(copies, return_index=True)[1].tolist()
    keys = [duplicate_key(texts[row][:_CHARACTERS]).ljust(_GRAM) for row in rows]
    for band in np.hstack(list(map(_bands, chunks(keys, len, 500_000)))):
        order = np.argsort(band, kind="stable")
        for at in np.flatnonzero(np.diff(band[order]) == 0).tolist():
            a, b = order[at : at + 2]
            if fuzz.ratio(keys[a], keys[b], score_cutoff=_ALIKE):
                yield rows[a], rows[b]


def _bands(keys: list[str]) -> np.ndarray:
    rng = np.random.RandomState(0)  # whose stream never changes
    codes = np.frombuffer("".join(keys).encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    odd = rng.randint(2**63, size=_GRAM + _BANDS * _HASHES_A_BAND, dtype=np.uint64) * 2 + 1
    grams = np.lib.stride_tricks.sliding_window_view(codes, _GRAM) @ odd[:_GRAM]
    lengths = np.array(list(map(len, keys)))
    within = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(codes)) >= _GRAM
    grams, counts = grams[within[: len(grams)]], lengths - _GRAM + 1
    grams ^= grams >> np.uint64(32)
    least = [np.minimum.reduceat(grams * own, np.cumsum(counts) - counts) for own in odd[_GRAM:]]
    return np.reshape(least, (_BANDS, _HASHES_A_BAND, -1)).sum(axis=1)
