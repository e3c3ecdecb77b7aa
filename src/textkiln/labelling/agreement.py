"""How well labellers agree on the texts that several of them have answered."""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations, product
from typing import Any

from textkiln.labelling.answers import Row
from textkiln.labelling.store import Labels

_CONFUSIONS = 10


def agreement(rows: Iterable[Row]) -> dict[str, Any]:
    """Of their own answers, whatever was decided afterwards."""
    answers = [row.standing.answers for row in rows]
    units = [list(own.values()) for own in answers if len(own) > 1]
    pairs = (pair for unit in units for pair in combinations(unit, 2))
    confused = Counter(found for pair in pairs for found in _confused(*pair))
    return {
        "labellers": dict(Counter(name for own in answers for name in own).most_common()),
        "texts": len(units),
        "agreed": sum(len(set(unit)) == 1 for unit in units),
        "alpha": alpha(units),
        "confusions": [[*pair, times] for pair, times in confused.most_common(_CONFUSIONS)],
    }


def alpha(units: list[list[Labels]]) -> float | None:
    """Krippendorff's, with Jaccard's distance between sets. None if all answers are the same."""
    counts = Counter(own for unit in units for own in unit)
    observed = sum(_distance(*p) / (len(unit) - 1) for unit in units for p in combinations(unit, 2))
    expected = sum(counts[a] * counts[b] * _distance(a, b) for a, b in combinations(counts, 2))
    return 1 - (counts.total() - 1) * observed / expected if expected else None


def _distance(one: Labels, other: Labels) -> float:
    return len({*one} ^ {*other}) / max(len({*one, *other}), 1)


def _confused(one: Labels, other: Labels) -> Iterable[tuple[str, ...]]:
    """An empty name is for a label that the other person gave nothing in place of."""
    own = [sorted({*a} - {*b}) or [""] for a, b in ((one, other), (other, one))]
    return (tuple(sorted(pair, reverse=True)) for pair in product(*own) if one != other)
