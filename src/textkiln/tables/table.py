"""What every reader gives: named columns and a stream of rows of text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from textkiln.errors import InputError

MAX_CELL_CHARACTERS = 1_000_000

Row = tuple[int, list[str]]  # where it starts in the file, counted from 1, and its cells


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    source: Callable[[], Iterable[Row]]
    unit: str = "line"

    def rows(self) -> Iterator[Row]:
        """Stream the rows that are not blank, each exactly as wide as the header."""
        width = len(self.columns)
        for number, cells in self.source():
            if is_blank(cells):
                continue
            if max(map(len, cells)) > MAX_CELL_CHARACTERS:
                raise cell_too_long(self.place(number))
            if len(cells) != width:
                if not is_blank(cells[width:]):
                    raise InputError(
                        f"{self.place(number)} has {len(cells)} cells, but the header has {width}. "
                        "Put quotes around text that contains the separator, or name every column."
                    )
                cells = cells[:width] + [""] * (width - len(cells))
            yield number, cells

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def cell_too_long(place: str) -> InputError:
    return InputError(
        f"{place} has a cell over the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )
