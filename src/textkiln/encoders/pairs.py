"""Two columns that a model reads as a pair.

Inside a model a pair is one string with one line break. So whatever repairs, perturbs, counts or
shows a text works on a pair too, and keeps its two parts apart.
"""

import re
import string
from collections.abc import Sequence
from statistics import median

from rapidfuzz import fuzz

from textkiln.data.cells import Cells, has_two_columns
from textkiln.encoders.defaults import is_short
from textkiln.encoders.reach import CHARACTERS, Reach
from textkiln.encoders.spec import Reading

_PART = Reach(CHARACTERS // 2 - 1, spread=True)
_SAMPLE, _SHARE_WITHIN = 200, 0.8
_LONGEST_SPAN, _ALIKE = 200, 80  # characters; the percentage of them that a misspelt span keeps


def is_pair(text: str) -> bool:
    """A plain string parts at its first line break."""
    return len(text.cells) == 2 if isinstance(text, Cells) else "\n" in text or not text.strip()


def halves(text: str) -> tuple[str, str]:
    first, second = text.cells[:2] if isinstance(text, Cells) else text.partition("\n")[::2]
    return _PART(first).replace("\n", " "), _PART(second).replace("\n", " ")


def as_pair(text: str) -> str:
    return "\n".join(halves(text))


def ways_to_read(pairs: Sequence[str]) -> list[Reading]:
    """Besides joined. With the longer column first, since evidence tends to outrun its claim."""
    if not (has_two_columns(pairs) and is_short(pairs)):  # A long body under a title is no pair.
        return []
    some = [halves(text) for text in pairs[:: 1 + len(pairs) // _SAMPLE]]
    first, second = (median(map(len, column)) for column in zip(*some, strict=True))
    turned = [(b, a) for a, b in some] if second > first else some
    within = sum(2 * len(span) < len(text) and bool(find(span, text)) for text, span in turned)
    if within >= _SHARE_WITHIN * len(some):
        return ["span first" if second > first else "span"]
    return ["reversed pair", "pair"] if second > first else ["pair", "reversed pair"]


def find(span: str, text: str) -> str:
    """The words of the text that the span stands for, as the text spells them; or ""."""
    if not 0 < len(span := span.strip()) <= min(len(text), _LONGEST_SPAN):
        return ""
    whole = re.search(rf"(?<!\w){re.escape(span)}(?!\w)", text, re.IGNORECASE)
    if whole := whole or re.search(re.escape(span), text, re.IGNORECASE):
        return whole[0]
    near = fuzz.partial_ratio_alignment(span.lower(), text.lower(), score_cutoff=_ALIKE)
    if not near:
        return ""
    start, end = text.rfind(" ", 0, near.dest_start + 1) + 1, text.find(" ", near.dest_end - 1)
    return text[start : end if end >= 0 else None].strip(string.punctuation)
