"""Find a table's header among its first rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from textkiln.progress import log
from textkiln.tables.names import LABEL_NAMES, TEXT_NAMES, plain
from textkiln.tables.table import Row, is_blank

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20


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
            log.info("Skipped what stands above the header: %r", shown[:120])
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
    if (counts[best] > 1 and not counts[index]) or (
        counts[best] and _stands_alone(top, best, usual)
    ):
        index = best
    number, cells = rows[index]
    below = [len(row) == len(cells) for _, row in rows[index + 1 :]]
    fit = sum(below) / len(below) if below else 1.0
    return Header(number, cells, rows[:index], counts[index], fit)


def _stands_alone(top: list[list[str]], index: int, usual: int) -> bool:
    """Whether the row is as full as the data, with only emptier rows above it."""
    filled = _filled(top[index])
    if index == 0:
        return filled >= usual or not any(_filled(cells) > 1 for cells in top[1:2])
    return filled >= usual and all(_filled(cells) < filled for cells in top[:index])


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
