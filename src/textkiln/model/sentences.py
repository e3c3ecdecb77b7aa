"""Score a text that is far longer than the training texts by its most telling sentences.

A head that knows short texts has never seen the greetings and stories around them, and those would
drown the one sentence that matters.
"""

import textwrap
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from textkiln.data.segments import sentences
from textkiln.encoders.reach import START, Reach

_SHORTEST, _LONGEST = 150, 500
_BIN_ENDS = range(_SHORTEST, _LONGEST + 1, 50)  # Site summaries depend on these.
LENGTH_BINS = len(_BIN_ENDS) + 1


def usual_length(texts: Sequence[str]) -> int | None:
    """The characters that nearly all training texts stay within; None if they are long ones."""
    length = int(np.percentile([len(text) for text in texts], 99))
    return max(length, _SHORTEST) if length <= _LONGEST else None


def length_histogram(texts: Sequence[str]) -> np.ndarray:
    """What sites can add up in place of their lengths. The last bin has the long texts."""
    bins = np.searchsorted(_BIN_ENDS, [len(text) for text in texts])
    return np.bincount(bins, minlength=LENGTH_BINS).astype(float)


def usual_length_in(histogram: np.ndarray) -> int | None:
    # Whole numbers, since a secure sum is slightly off.
    rows = np.cumsum(histogram.round())
    place = np.searchsorted(rows, 0.99 * rows[-1])
    return _BIN_ENDS[place] if place < len(_BIN_ENDS) else None


def pieces(text: str, span: int | None, reach: Reach = START) -> list[str]:
    """The text itself, or its sentences and neighbouring pairs of them, each within `span`."""
    if span is None or len(text) <= 1.5 * span:
        return [text]
    found = sentences(reach(text))
    # A stretch without punctuation is cut in halves of the span, so that its pairs overlap.
    parts = [p for s in found for p in ([s] if 0 < len(s) <= span else textwrap.wrap(s, span // 2))]
    pairs = [f"{a} {b}" for a, b in pairwise(parts) if len(a) + len(b) < span]
    return list(dict.fromkeys(parts + pairs)) or [text]
