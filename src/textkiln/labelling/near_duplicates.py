"""Find texts that are the same, or nearly, and have different labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz import fuzz
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from textkiln.data.duplicates import duplicate_key, signs_in

_SAME_LETTERS = 90  # in a hundred
_CHARACTERS = 5000
_ROWS_TO_COMPARE = 20_000
_BLOCK = 512


def conflicts(
    texts: Sequence[str], vectors: np.ndarray | None, labels: np.ndarray
) -> list[list[int]]:
    """Groups of rows. `labels` has a number for each row. Without `vectors`, only copies count."""
    keys, firsts = list(map(duplicate_key, texts)), dict[str, int]()
    links = [(row, firsts.setdefault(key, row)) for row, key in enumerate(keys)]
    every = np.arange(len(texts))
    links += [
        (a, b)
        for a, b in (() if vectors is None else _nearest_of_another_label(every, vectors, labels))
        if fuzz.ratio(keys[a][:_CHARACTERS], keys[b][:_CHARACTERS], score_cutoff=_SAME_LETTERS)
        and signs_in(keys[a]) == signs_in(keys[b])
    ]
    graph = sparse.coo_array((np.ones(len(links)), np.transpose(links)), (len(texts),) * 2)
    groups = defaultdict(list)
    for row, group in enumerate(connected_components(graph, directed=False)[1]):
        groups[group].append(row)
    return [rows for rows in groups.values() if len(set(labels[rows])) > 1]


def _nearest_of_another_label(
    rows: np.ndarray, vectors: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[int, int]]:
    own = vectors[rows]
    if len(rows) > _ROWS_TO_COMPARE:
        # Comparing all with all would take too long. Near texts are seldom parted by a cut.
        direction = np.linalg.eigh(np.cov(own[:: 1 + len(rows) // 2000].T))[1][:, -1]
        for half in np.array_split(rows[np.argsort(own @ direction.astype(own.dtype))], 2):
            yield from _nearest_of_another_label(half, vectors, labels)
        return
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        nearness = vectors[block] @ own.T
        nearness[labels[block, None] == labels[rows]] = -np.inf
        yield from zip(block.tolist(), rows[nearness.argmax(axis=1)].tolist(), strict=True)
