"""How much each row counts: read it, and draw rows in step with it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.errors import require

_LIGHTEST = 1e-6
# The heaviest rows, which have this share of all the weight, are all scored.
_HEAVY_SHARE = 0.1
_TOO_LIGHT_TO_SCORE = 0.2  # beside the heavy rows of its class


def read_weights(values: Sequence[Any]) -> np.ndarray:
    typed = [[v for v in values if isinstance(v, str) and mark in v][:1] for mark in ",."]
    weights = np.array(list(map(_weight, values)))
    require(
        not all(typed),
        f"The weights {typed[0] + typed[1]} have different decimal marks, or one marks thousands. "
        "Write them all with a decimal point, and no other mark.",
    )
    require(weights.any(), "Every weight is zero, so nothing can be learnt.")
    return weights


def _weight(value: Any) -> float:
    if isinstance(value, str):
        unclear = f"The weight {value!r} may have a decimal comma or not. Write it without one."
        require(not re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", value), unclear)
    try:
        weight = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        weight = math.nan
    require(0 <= weight < math.inf, f"{str(value)[:60]!r} is no weight. Use a number, 0 or more.")
    return weight


def scaled(weights: np.ndarray) -> np.ndarray:
    """To add up to Kish's effective number of rows, so that only their ratios matter."""
    shares = (weights / weights.max()).clip(min=_LIGHTEST)
    return (shares * shares.sum() / np.square(shares).sum()).astype(np.float32)


def drawn(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often to take each row: what is `expected`, rounded up or down at random."""
    order, times = rng.permutation(len(expected)), np.empty(len(expected), np.int64)
    totals = np.floor(np.cumsum(expected[order], dtype=np.float64) + rng.random())
    times[order] = np.diff(totals, prepend=0)
    return times


def worth_scoring(weights: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Marks a draw of rows whose plain mean follows the weights.

    Rows that are far lighter than others of their class have doubtful labels, and are never drawn.
    """
    heavy = np.quantile(weights, 1 - _HEAVY_SHARE, weights=weights, method="inverted_cdf")
    chances = np.minimum(weights / heavy, 1)
    np.maximum.at(best := np.zeros(strata.max() + 1), strata, chances)
    chances[chances.round(5) <= (_TOO_LIGHT_TO_SCORE * best[strata]).round(5)] = 0
    return drawn(chances, rng) > 0
