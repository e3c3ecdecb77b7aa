"""Where a table has its labels: in one column, in several, or in a column for each label."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from textkiln.data.tables import columns
from textkiln.data.tables.label_cells import LabelCells, Said, majority
from textkiln.data.tables.names import LABEL_NAMES, Names, listed, plain
from textkiln.data.tables.table import Table
from textkiln.errors import require

_YES = frozenset("1 1.0 true yes y x ✓ ✔ checked".split())
_NO = frozenset("0 0.0 false no n unchecked".split())


@dataclass(frozen=True)
class LabelColumns:
    places: list[int]
    names: list[str]

    @classmethod
    def find(cls, table: Table, given: Names, usual: Names, taken: Collection[int]) -> Self:
        """`usual` are those that a model was trained on, and may be absent."""
        wanted = list(dict.fromkeys(listed(given)))
        if not wanted and all(_called(table, name) for name in listed(usual)):
            wanted = listed(usual)
        found = [
            at
            for name in wanted
            for at in _called(table, name) or [columns.named_column(table, name, "label")]
        ]
        found = found or _by_name(table, taken) or _flags_alone(table, taken)
        found = found or [columns.label_column(table, taken)]
        for at in found:
            require(
                at not in taken,
                f"Column {table.columns[at]!r} cannot be the labels and serve another purpose too. "
                "Choose with `text=` and `label=`.",
            )
        return cls(found, [table.columns[at] for at in found])

    @property
    def remembered(self) -> str | list[str]:
        names = list(dict.fromkeys(map(_without_number, self.names)))
        return self.names if names[1:] else self.names[0]

    def read(
        self, rows: Sequence[Sequence[str]], places: Sequence[str], separator: str | None
    ) -> Iterator[Said]:
        """From each row's cells in these columns."""
        cells = [cell for row in rows for cell in row]
        is_one_name = isinstance(self.remembered, str)
        if not is_one_name and are_flags(cells):
            has_no = any(plain(cell) in _NO for cell in cells)  # Or else a blank says no.
            for row in rows:
                ticked = (n for n, cell in zip(self.names, row, strict=True) if plain(cell) in _YES)
                yield None if has_no and not "".join(row).strip() else sorted(ticked)
            return
        read, known = LabelCells.of(cells, separator), dict[str, Said]()
        for row, place in zip(rows, places, strict=True):
            said = [known[c] if c in known else known.setdefault(c, read(c, place)) for c in row]
            lists = [own for own in said if isinstance(own, list)]
            if lists[1:] and (separator or is_one_name):
                yield sorted({name for own in lists for name in own})
            else:  # Where a row has one label, each column is someone's opinion of it.
                yield majority(said) if said[1:] else said[0]


def are_flags(cells: Collection[str]) -> bool:
    values = {plain(cell) for cell in set(cells)} - {""}
    return bool(values) and values <= _YES | _NO


def _called(table: Table, name: str) -> list[int]:
    """Several columns may have one name, which pandas tells apart as "Labels.1"."""
    found = columns.matches(table, name)
    numbered = (at for at, own in enumerate(table.columns) if own != name == _without_number(own))
    return found and sorted({*found, *numbered})


def _without_number(name: str) -> str:
    return re.sub(r"\.\d+$", "", name)


def _by_name(table: Table, taken: Collection[int]) -> list[int]:
    """Only if the one usual name is that of several columns."""
    known = {own for own in table.columns if plain(own) in LABEL_NAMES}
    found = _called(table, *known) if len(known) == 1 else []
    return found if found[1:] and set(found).isdisjoint(taken) else []


def _flags_alone(table: Table, taken: Collection[int]) -> list[int]:
    """Columns of 0 and 1, if nothing else could be the labels."""
    values = {at: own for at, own in enumerate(columns.sampled(table)) if at not in taken}
    flags = [at for at, own in values.items() if are_flags(own)]
    others = [at for at, own in values.items() if own and at not in flags]
    has_rival = any(columns.looks_like_labels(values[at]) for at in others)
    is_named = any(plain(table.columns[at]) in LABEL_NAMES for at in (*flags, *others))
    return flags if flags[1:] and not has_rival and not is_named else []
