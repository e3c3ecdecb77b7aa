"""Find a table's header among its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from textkiln._support.progress import log
from textkiln.data.tables.names import LABEL_NAMES, TEXT_NAMES, plain
from textkiln.data.tables.table import Row, Table, is_blank

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS, _MAX_FULL_TITLE_ROWS, _FURTHER_ROWS = 20, 3, 2
_DIGIT = re.compile(r"\d")
_DATA = re.compile(r"^[\d.,:/-]+$|\w \w.*[.!。]$")  # a number, a date or a sentence


@dataclass(frozen=True)
class Header:
    number: int
    cells: list[str]
    titles: list[Row]
    known_names: int
    fit: float  # the share of the following rows that are as wide as it is

    @property
    def evidence(self) -> tuple[int, bool, float, int]:
        """Greater for the likelier of two readings of a file."""
        return self.known_names, len(self.cells) > 1 and self.fit >= 0.5, self.fit, len(self.cells)

    def columns(self) -> list[str]:
        if self.titles:
            shown = " ".join(" ".join(cells).strip() for _, cells in self.titles)
            # Rows as full as the header may have been data.
            full = any(_filled(cells) >= _filled(self.cells) for _, cells in self.titles)
            say = log.warning if full else log.info
            say("Skipped what stands above the header on line %d: %r", self.number, shown[:120])
        return [cell.strip() for cell in self.cells]


def find_header(sample: Sequence[Row], expected: Collection[str]) -> Header | None:
    """The first row that fills the table, unless familiar names show it to be a title."""
    rows = [row for row in sample if not is_blank(row[1])]
    if not rows:
        return None
    kinds = (TEXT_NAMES, LABEL_NAMES, set(map(plain, expected)) - TEXT_NAMES - LABEL_NAMES)
    top = [cells for _, cells in rows[:_MAX_TITLE_ROWS]]
    counts = [sum(not kind.isdisjoint(map(plain, cells)) for kind in kinds) for cells in top]
    usual = Counter(_filled(cells) for _, cells in rows).most_common(1)[0][0]
    index = next((i for i, cells in enumerate(top) if _filled(cells) >= min(usual, 2)), 0)
    best = counts.index(max(counts))
    # A data row can hold familiar words too, as labels: "question", "feedback", "topic".
    if (counts[best] > 1 and not counts[index] and _reads_as_names(rows, best, usual)) or (
        counts[best] and _stands_alone(top, best, usual)
    ):
        index = best
    number, cells = rows[index]
    # Under a single column, even a row of nothing but separators speaks against this separator.
    body = rows if cells[1:] else [row for row in sample if row[1]]
    below = [len(row) == len(cells) for at, row in body if at > number]
    fit = sum(below) / len(below) if below else 1.0
    return Header(number, cells, rows[:index], counts[index], fit)


def below_import_ids(table: Table) -> Table:
    """Qualtrics adds a row of questions and a row of ids to its header."""
    first = islice(table.source(), _FURTHER_ROWS)
    last = next((n for n, cells in first if any(c.startswith('{"ImportId"') for c in cells)), None)
    if last is None:
        return table
    log.info("The header goes on to %s %d.", table.unit, last)
    return replace(table, source=lambda: (row for row in table.source() if row[0] > last))


def further_header_rows(table: Table, texts: list[int], labels: list[int]) -> list[int]:
    """The numbers of first rows with a label of their own, and no digit where all others have."""
    rows = list(islice(table.rows(), SAMPLE_ROWS))
    below, found = [cells for _, cells in rows[_FURTHER_ROWS:]], list[int]()
    others = [at for at in range(len(table.columns)) if at not in texts and len(below) >= 5]
    numeric = [at for at in others if all(_DIGIT.search(cells[at]) for cells in below)]
    for number, cells in rows[:_FURTHER_ROWS] if set(numeric) - set(labels) else ():
        is_alone = all(cells[at] not in (own[at] for own in below) for at in labels)
        if not is_alone or any(_DIGIT.search(cells[at]) for at in numeric):
            break
        found.append(number)
    return found


def _reads_as_names(rows: list[Row], index: int, usual: int) -> bool:
    """Whether a row below a full one is a header under a title, and not data under a header."""
    (number, cells), above = rows[index], rows[:index]
    gap = index and above[-1][0] < number - 1 and not any("\n" in cell for cell in above[-1][1])
    full = [row for _, row in above if _filled(row) >= usual]
    plain_names = any(all(cell.strip().isidentifier() for cell in row) for row in full[:1])
    if not gap and (plain_names or len(full) > _MAX_FULL_TITLE_ROWS):
        return False
    others = [row for _, row in rows if row != cells]
    repeated = (
        any(row[i : i + 1] == [cell] for row in others)
        for i, cell in enumerate(cells)
        if cell.strip()
    )
    return not any(repeated) and not any(_DATA.search(cell.strip()) for cell in cells)


def _stands_alone(top: list[list[str]], index: int, usual: int) -> bool:
    """Whether the row is as full as the data, with only emptier rows above it."""
    filled = _filled(top[index])
    if index == 0:
        return filled >= usual or not any(_filled(cells) > 1 for cells in top[1:2])
    return filled >= usual and all(_filled(cells) < filled for cells in top[:index])


def _filled(cells: list[str]) -> int:
    count = sum(bool(cell.strip()) for cell in cells)
    # pandas leaves its index without a name.
    return count + (len(cells) == 2 and count == 1 and not cells[0])
