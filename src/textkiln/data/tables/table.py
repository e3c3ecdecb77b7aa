"""What every reader gives: named columns and a stream of rows of text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from textkiln._support.progress import log
from textkiln.errors import InputError, require

MAX_CELL_CHARACTERS = 1_000_000

Row = tuple[int, list[str]]  # where it starts in the file, counted from 1, and its cells


class Typed(str):
    """A cell's text, which remembers the number, list or null that the file had."""

    value: Any

    def __new__(cls, text: str, value: Any) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


BLANK = Typed("", None)


@dataclass
class Table:
    name: str
    columns: list[str]
    source: Callable[[], Iterable[Row]]  # A blank line has no cells.
    unit: str = "line"
    has_records: bool = False  # whether a row with nothing in it is a record all the same
    titled: bool = False  # whether rows above the header were skipped
    format: str = "plain text"
    layout: Any = None  # where it lies in its file, if that can hold more than the table
    sheet: str | None = None  # in a workbook with several
    schema: Any = None  # Arrow's, if the file declares its columns' types
    _warned: bool = False

    def rows(self) -> Iterator[Row]:
        """Stream the rows, each exactly as wide as the header.

        With one column a blank line is an empty row, unless only blank lines follow it.
        """
        width, blanks = len(self.columns), range(0)
        for number, cells in self.source():
            if not (cells and cells[0].strip()) and not self.has_records and is_blank(cells):
                if width > 1 or cells != [""]:
                    blanks = range(blanks.start if blanks else number, number + 1)
                    continue
            if blanks:
                yield from ((blank, [""]) for blank in blanks if width == 1)
                blanks = range(0)
            if max(map(len, cells)) > MAX_CELL_CHARACTERS:
                raise cell_too_long(self.place(number))
            yield number, cells if len(cells) == width else self._fitted(number, cells)

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        width = len(self.columns)
        found = f"{self.place(number)} has {len(cells)} cells, but the header has {width}."
        advice = "Put quotes around text that contains the separator"
        require(is_blank(cells[width:]), f"{found} {advice}, or name every column.")
        if not is_blank(self.columns[len(cells) :]) and not self._warned:
            log.warning(
                "%s The last are taken as empty, here and later. %s or a line break.", found, advice
            )
            self._warned = True
        return cells[:width] + [""] * (width - len(cells))

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def cell_too_long(place: str) -> InputError:
    return InputError(
        f"{place} has a cell over the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )
