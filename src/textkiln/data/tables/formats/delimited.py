"""Read CSV and TSV, whatever the separator."""

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.header import SAMPLE_ROWS, Header, find_header
from textkiln.data.tables.names import plain
from textkiln.data.tables.table import MAX_CELL_CHARACTERS, Row, Table, cell_too_long, is_blank
from textkiln.data.tables.text_file import TextFile
from textkiln.errors import InputError, require

_SEPARATORS = ",\t;|"
_FENCE = "```"  # around a table that was pasted with its Markdown


@dataclass(frozen=True)
class Dialect:
    """How a table is laid out in its file."""

    file: TextFile
    separator: str
    header: Header

    def is_evident(self, expected: Collection[str]) -> bool:
        """Whether its header shows the file to be a table, and not just lines."""
        header = self.header
        if len(header.cells) == 1:
            return not header.titles and plain(header.cells[0]) in map(plain, ["text", *expected])
        return header.known_names > 0 and header.fit >= 0.5

    def parse(self, lines: Iterable[str], first: int = 1) -> Iterator[Row]:
        """The rows as they are typed. Each takes only its own lines."""
        cells = self.header.cells
        # In "text, label" the space belongs to the separator; elsewhere it belongs to the cell.
        spaced = len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:])
        quoting = csv.QUOTE_NONE if self.quotes_are_text else csv.QUOTE_MINIMAL
        style = {"skipinitialspace": spaced, "quoting": quoting, "strict": True}
        return _parse(lines, self.separator, first, self.file.name, **style)

    @cached_property
    def quotes_are_text(self) -> bool:
        """Whether a TSV was written without quoting, so that a cell may begin with a plain quote.

        Then every line is a whole row, and read as quoted the file breaks or loses rows.
        """

        def body() -> Iterator[str]:
            return filter(str.strip, islice(self.file.lines(), self.header.number, None))

        tabs = len(self.header.cells) - 1
        if self.separator != "\t" or any(line.count("\t") != tabs for line in body()):
            return False
        try:
            quoted_rows = sum(not is_blank(row) for _, row in _parse(body(), "\t", strict=True))
        except InputError:
            return True
        return tabs > 0 and quoted_rows < sum(1 for _ in body())


def sniff(source: Source) -> Dialect:
    """The separator under which the first lines look most like a table."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    sample, filled, room = [], 0, MAX_CELL_CHARACTERS
    for line in source.text.lines():
        sample.append(line[:room])
        filled, room = filled + bool(line.strip()), room - len(line)
        if filled == SAMPLE_ROWS or room <= 0:
            break
    dialects = []
    for separator in _SEPARATORS:
        rows = list(_unguarded(_parse(sample, separator)))
        if header := find_header(rows, source.expected):
            dialects.append(Dialect(source.text, separator, header))
    require(dialects, f"{source.name} is empty.")
    return max(dialects, key=lambda dialect: dialect.header.evidence)


def read(source: Source) -> Table:
    dialect = sniff(source)
    header = dialect.header
    fenced = any(cells[0].startswith(_FENCE) for _, cells in header.titles)

    def rows() -> Iterator[Row]:
        lines = islice(source.text.lines(), header.number - 1, None)
        for number, cells in _unguarded(islice(dialect.parse(lines, header.number), 1, None)):
            if not fenced or [cell.strip() for cell in cells] != [_FENCE]:
                yield number, cells

    titled = bool(header.titles)
    return Table(source.name, header.columns(), rows, titled=titled, format="CSV", layout=dialect)


def _unguarded(rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        yield number, [unguarded(cell) if cell[:1] == "'" else cell for cell in cells]


def _parse(
    lines: Iterable[str], separator: str, first: int = 1, name: str = "", **style: Any
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, **style)
    start = first
    try:
        for cells in reader:
            yield start, cells
            start = first + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise cell_too_long(f"{name}, line {start}") from error
        raise InputError(
            f"{name}, line {start} has a quote that is not closed at the end of its cell. "
            'Put quotes around the whole cell, and double those inside it ("").'
        ) from error
