"""Labels that differ only in how they are typed, such as in letter case, are one class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Literal
from unicodedata import category, normalize

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError

Case = Literal["keep", "ignore"] | None
_WELL_FILLED, _OF_THE_COMMONEST = 5, 0.25


def one_spelling(
    sizes: Mapping[str, int], known: Collection[str] = (), case: Case = None
) -> dict[str, str]:
    """Each label as a `known` one is spelt, or else as it most often is."""
    found, groups = spelt_as(known, sizes), defaultdict(list)
    for label in sorted(sizes, key=lambda label: (-sizes[label], label != _tidy(label), label)):
        if found[label] not in known:
            groups[_tidy(label) if case == "keep" else _folded(label)].append(label)
    for usual, *others in groups.values():
        found |= dict.fromkeys(others, usual)
        least = max(_WELL_FILLED, _OF_THE_COMMONEST * sizes[usual])
        for own in others if case is None else ():
            if _tidy(own) != _tidy(usual) and sizes[own] >= least:
                raise InputError(
                    f"The labels {usual!r} and {own!r} differ only in letter case, but have "
                    f"{sizes[usual]:,} and {sizes[own]:,} rows. Add `label_case='keep'` if they "
                    "are two classes, or `label_case='ignore'` if they are one."
                )
    if changed := [f"{old!r} as {new!r}" for old, new in found.items() if old != new]:
        log.warning("Reading the label %s.", some(changed))
    return found


def spelt_as(known: Collection[str], labels: Iterable[str]) -> dict[str, str]:
    """A label that is like none of the `known`, or like several, stays as it is."""
    alike = defaultdict(list)
    for name in known:
        alike[_folded(name)].append(name)
    return {own: like[0] if len(like := alike[_folded(own)]) == 1 else own for own in labels}


def agreed(lists: Iterable[Collection[str]]) -> list[str]:
    """Several sites' labels, each as most sites spell it. What one site tells apart stays apart."""
    lists, apart = list(lists), set[str]()
    for own in lists:
        apart |= {key for key, times in Counter(map(_folded, own)).items() if times > 1}
    sizes = Counter(label for own in lists for label in own if _folded(label) not in apart)
    spelt = one_spelling(sizes, case="ignore")
    return sorted({spelt.get(label, label) for own in lists for label in own})


def labels_alike(labels: Iterable[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[as_seen(label)].append(label)
    # Labels that print the same are spelt out.
    alike = [
        " and ".join(map(repr if all(own == _tidy(own) for own in group) else ascii, group))
        for group in spellings.values()
        if len(group) > 1
    ]
    if alike:
        yield f"Labels that look alike stay separate: {some(alike, '; ')}."


def as_seen(label: str) -> str | Decimal:
    """Also without the differences of inner spaces and of number format."""
    text = "".join(c for c in _folded(label) if category(c) not in ("Cc", "Zs"))
    is_number = re.fullmatch(r"[+-]?[0-9]+([.,][0-9]*)?", text)
    return Decimal(text.replace(",", ".")) if is_number else text


def _tidy(label: str) -> str:
    shown = (c for c in label if category(c) != "Cf" and not "\ufe00" <= c <= "\ufe0f")
    text = normalize("NFKC", "".join(shown)).strip()
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def _folded(label: str) -> str:
    return _tidy(label).casefold()
