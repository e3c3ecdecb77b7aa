"""What a label cell holds: a name, a list, a vector, scores, or several people's responses."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from textkiln.data.tables.printed import split_outside, unprinted
from textkiln.errors import InputError, require

_SEPARATORS, _ALSO_IN_NAMES = ";|,#\n", "/+ "
# Under these an object holds its labels, in Label Studio, Argilla, spaCy and others.
_HOLDERS = "choices taxonomy rating number selected cats value labels label name".split()
_ADVICE = "Write it as a name, or as a JSON list of names, or choose another column with `label=`."


class Tie:
    """In place of the labels of a row on which no answer has a majority."""


Said = list[str] | Tie | None  # None if nobody has answered


@dataclass(frozen=True)
class LabelCells:
    """Reads the cells of one column."""

    separator: str | None  # between a row's labels, if it may have several
    vectors: bool = False  # whether its lists have a number for each label
    votes: bool = False  # whether its lists have a name for each person

    @classmethod
    def of(cls, cells: Iterable[str], separator: str | None) -> Self:
        """Some things show only in the whole column."""
        require(separator != "", "`label_separator=` is empty. Give one, such as ';'.")
        lists, plain = [], set()
        for cell in filter(str.strip, set(cells)):
            with suppress(InputError):  # Its row will be named.
                if (found := unprinted(cell)) is None:
                    plain.add(cell)
                elif isinstance(found, list) and found:
                    lists.append(found)
        if separator and not any(separator in cell for cell in plain):
            other = likely_separator(plain) or _likely_within_names(plain)
            advice = f"Add `label_separator={other!r}`."
            require(not other, f"The labels seem to be joined by {other!r}. {advice}")
        vectors = not plain and _are_vectors(lists)
        repeats = any(len({*map(str, own)}) < len(own) for own in lists)
        return cls(separator, vectors, repeats and not vectors and not separator)

    def __call__(self, cell: str, place: str) -> Said:
        try:
            if (found := unprinted(cell)) is None:
                names = split_outside(cell, self.separator) if self.separator else [cell]
                return _tidy(names) if cell.strip() else None
            return self._said(found)
        except InputError as error:
            raise InputError(f"{place} has the label {cell[:80]!r}. {error} {_ADVICE}") from error

    def _said(self, found: Any) -> Said:
        if isinstance(found, dict):
            return self._in_object(found)
        if not isinstance(found, list | tuple):
            return None if found is None else _tidy([_name(found)])
        if self.vectors:
            return self._best(dict(enumerate(found)))
        objects = [own for own in found if isinstance(own, dict)]
        if objects and all("score" in own or "probability" in own for own in objects):
            names = (self._in_object(own) for own in objects)
            scores = (own.get("score", own.get("probability")) for own in objects)
            return self._best(dict(zip(map(_only, names), scores, strict=True)))
        is_responses = objects and all("value" in own for own in objects)
        if is_responses or self.votes:
            counted = (
                own for own in found if not objects or own.get("status") in (None, "submitted")
            )
            return majority(list(map(self._said, counted)))
        parts = (self._said(own) if isinstance(own, dict) else [_name(own)] for own in found)
        return _tidy(name for own in parts if isinstance(own, list) for name in own)

    def _in_object(self, found: dict[Any, Any]) -> Said:
        holder = next((key for key in _HOLDERS if key in found), None)
        is_scores = all(_number(own) is not None for own in found.values())
        if holder and not (is_scores and len(found) > 1 and "score" not in found):
            return LabelCells(self.separator)._said(found[holder])
        require(is_scores, "It is an object that has neither labels nor their scores.")
        return self._best(found)

    def _best(self, given: Mapping[Any, Any]) -> Said:
        scores = {str(name): _number(own) or 0 for name, own in given.items()}
        if self.separator or {*scores.values()} <= {0, 1}:
            require(all(0 <= own <= 1 for own in scores.values()), "Its scores are not 0 to 1.")
            return _tidy(name for name, own in scores.items() if own >= 0.5)
        highest = max(scores.values())
        best = [name for name, own in scores.items() if own == highest]
        return Tie() if best[1:] else _tidy(best)


def majority(answers: Sequence[Said]) -> Said:
    """Of single labels the commonest wins, and of sets each label that over half have."""
    given = [own for own in answers if isinstance(own, list)]
    if not given:
        return next((own for own in answers if own), None)
    counts = Counter(name for own in given for name in own)
    if all(len(own) == 1 for own in given):
        (name, most), *others = counts.most_common(2)
        return Tie() if others and others[0][1] == most else [name]
    if len(given) / 2 in counts.values():
        return Tie()
    return sorted(name for name, votes in counts.items() if votes > len(given) / 2)


def likely_separator(labels: Collection[str]) -> str | None:
    """What joins these distinct labels' parts, if they look like lists."""
    for separator in _SEPARATORS:
        lists = [
            split_outside(label, separator) if separator in label else [label] for label in labels
        ]
        uses = Counter(part for parts in lists for part in set(parts) if part)
        # A name such as "Cards, lost" shares at most its start with other labels.
        shared = [all(uses[part] > 1 for part in parts) for parts in lists if parts[1:]]
        if shared and 2 * sum(shared) >= len(shared):
            return separator
    return None


def _likely_within_names(labels: Collection[str]) -> str | None:
    """Names have these too, so nearly all the parts must also stand alone."""
    for separator in _ALSO_IN_NAMES:
        joined = [own.split(separator) for own in labels if separator in own.strip()]
        alone = [part.strip() in labels for parts in joined for part in parts]
        if len(joined) > 1 and sum(alone) >= 0.8 * len(alone):
            return separator
    return None


def _are_vectors(lists: list[list[Any]]) -> bool:
    """A list of the labels' own numbers has none twice, and is seldom always as long."""
    rows = [[_number(item) for item in own] for own in lists]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
        return False
    return all(item is not None and 0 <= item <= 1 for row in rows for item in row)


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError):
        return float({"True": 1, "False": 0}.get(value, value))
    return None


def _name(value: Any) -> str:
    """A path in a taxonomy is one name."""
    if isinstance(value, list | tuple):
        require(not any(isinstance(own, list | tuple | dict) for own in value), "It is nested.")
        return " > ".join(map(_name, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _only(said: Said) -> str:
    if not isinstance(said, list) or len(said) != 1:
        raise InputError("A score in it is not that of one label.")
    return said[0]


def _tidy(names: Iterable[str]) -> list[str]:
    return sorted({name.strip() for name in names} - {""})
