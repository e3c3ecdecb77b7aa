"""Tell whether lines were broken to fit a width, as in a plain-text book."""

from collections.abc import Sequence
from itertools import pairwise

import regex

from textkiln.annotation.cutting import ENDS_SENTENCE
from textkiln.data.segments import SENTENCE_END

LINES_TO_JUDGE = 5000


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Many lines stop in mid-sentence, just short of one width."""
    lengths = sorted(len(line.rstrip()) for line in lines if line.strip())
    width = lengths[int(0.95 * (len(lengths) - 1))] if lengths else 0
    full = sum(
        len(line.rstrip()) + len(following.split()[0][:15]) + 1 >= 0.9 * width
        and not ENDS_SENTENCE.search(line[-40:])
        for line, following in pairwise(lines)
        if line.strip() and following.strip()
    )
    # Some sentences must end within a line, or these are titles or turns of similar length.
    inside = sum(bool(regex.search(SENTENCE_END + r"\s*\w", line[:200])) for line in lines)
    return 25 <= width <= 160 and full >= max(3, 0.4 * len(lengths)) and inside >= 0.05 * full
