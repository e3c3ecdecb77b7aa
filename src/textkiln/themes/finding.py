"""The themes of some texts. They are found in a sample, so that time grows only linearly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textkiln._support.chunks import chunks
from textkiln._support.progress import progress
from textkiln.data.duplicates import distinct_rows
from textkiln.themes.grouping import groups_of, means_of, unit
from textkiln.themes.naming import names_for

FEWEST_TEXTS = 20  # for more than a glance at them to be needed
_SAMPLE, _EXAMPLES = 4000, 3
_PER_CHUNK = (500_000, 2048)  # characters, texts


@dataclass(frozen=True)
class Theme:
    name: str
    description: str  # more of its words
    examples: list[str]  # the most typical first
    rows: list[int]
    centre: np.ndarray

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "centre"}


def find_themes(texts: Sequence[str], embed: Callable[[Sequence[str]], np.ndarray]) -> list[Theme]:
    """The largest first. Every text that is not blank is in one."""
    filled = [text for text in dict.fromkeys(texts) if text.strip()]
    if not filled:
        return []
    drawn = np.random.default_rng(0).permutation(distinct_rows(filled))[:_SAMPLE]
    sample, parts = [filled[row] for row in drawn], []
    with progress("Embedding", len(filled)) as advance:
        for chunk in chunks(sample, len, *_PER_CHUNK):
            parts.append(embed(chunk))
            advance(len(chunk))
        mean = (embedded := np.vstack(parts)).mean(axis=0)
        groups = groups_of(vectors := unit(embedded - mean))
        centres = unit(means_of(vectors, groups))
        group_of = dict(zip(sample, groups.tolist(), strict=True))
        for chunk in chunks([text for text in filled if text not in group_of], len, *_PER_CHUNK):
            nearest = ((embed(chunk) - mean) @ centres.T).argmax(axis=1)
            group_of.update(zip(chunk, nearest.tolist(), strict=True))
            advance(len(chunk))
    rows, members = [list[int]() for _ in centres], [list[str]() for _ in centres]
    for row, text in enumerate(texts):
        if text in group_of:
            rows[group_of[text]].append(row)
    for at in np.argsort(-(vectors * centres[groups]).sum(axis=1), kind="stable"):
        members[groups[at]].append(sample[at])
    order = sorted(range(len(centres)), key=lambda group: -len(rows[group]))
    names, middles = (
        names_for([members[group] for group in order]),
        unit(means_of(embedded, groups)),
    )
    return [
        Theme(*named, members[group][:_EXAMPLES], rows[group], middles[group])
        for group, named in zip(order, names, strict=True)
    ]
