"""Read CSV and TSV, whatever the separator."""

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.header import SAMPLE_ROWS, Header, find_header
from textkiln.data.tables.names import plain
from textkiln.data.tables.table import MAX_CELL_CHARACTERS, Row, Table, cell_too_long
from textkiln.data.tables.text_file import TextFile
from textkiln.errors import InputError, require

_SEPARATORS = ",\t;|"
_FENCE = "```"


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Header

    def is_evident(self, expected: Collection[str]) -> bool:
        """Whether its header shows the file to be a table, and not just lines."""
        header = self.header
        if len(header.cells) == 1:
            return not header.titles and plain(header.cells[0]) in map(plain, ["text", *expected])
        return header.known_names > 0 and header.fit >= 0.5


@dataclass(frozen=True)
class Delimited:
    """How a table is laid out in its file."""

    file: TextFile
    separator: str
    header: int  # its line
    spaced: bool
    literal: bool  # whether quotes are text

    def first_row(self, lines: Iterator[str]) -> list[str]:
        """As it is typed. Takes only that row's lines."""
        if self.literal:
            return next(lines).rstrip("\r\n").split("\t")
        return next(_parse(lines, self.separator, spaced=self.spaced))[1]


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
        rows = list(_unguarded(_parse(sample, separator, strict=False)))
        if header := find_header(rows, source.expected):
            dialects.append(Dialect(separator, header))
    require(dialects, f"{source.name} is empty.")
    return max(dialects, key=lambda dialect: dialect.header.evidence)


def read(source: Source) -> Table:
    file, dialect = source.text, sniff(source)
    separator, header = dialect.separator, dialect.header
    # In "text, label" the space belongs to the separator; elsewhere it belongs to the cell.
    spaced = len(header.cells) > 1 and all(cell[:1] == " " for cell in header.cells[1:])
    literal = separator == "\t" and _quotes_are_text(file, header)

    def rows() -> Iterator[Row]:
        lines = islice(file.lines(), header.number - 1, None)
        if literal:
            parsed: Iterator[Row] = enumerate(
                (line.rstrip("\r\n").split("\t") if line.strip() else [] for line in lines),
                header.number,
            )
        else:
            parsed = _parse(lines, separator, header.number, file.name, spaced=spaced)
        return _unguarded(islice(parsed, 1, None))

    fenced = any(cells[0].startswith(_FENCE) for _, cells in header.titles)
    body = (lambda: _without_fence(rows())) if fenced else rows
    layout, titled = Delimited(file, separator, header.number, spaced, literal), bool(header.titles)
    return Table(file.name, header.columns(), body, titled=titled, format="CSV", layout=layout)


def _unguarded(rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        yield number, [unguarded(cell) if cell[:1] == "'" else cell for cell in cells]


def _without_fence(rows: Iterable[Row]) -> Iterator[Row]:
    """For a table that was pasted with the Markdown around it."""
    return (row for row in rows if [cell.strip() for cell in row[1]] != [_FENCE])


def _parse(
    lines: Iterable[str],
    separator: str,
    first: int = 1,
    name: str = "",
    *,
    strict: bool = True,
    spaced: bool = False,
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=spaced)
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


def _quotes_are_text(file: TextFile, header: Header) -> bool:
    """Whether a TSV was written without quoting, so that a cell may begin with a plain quote.

    Then every line is a whole row, and read as quoted the file breaks or loses rows.
    """

    def body() -> Iterator[str]:
        return islice(file.lines(), header.number, None)

    lines = whole_rows = 0
    for line in body():
        lines += bool(line.strip())
        whole_rows += bool(line.strip()) and line.count("\t") == len(header.cells) - 1
    try:
        quoted_rows = sum(any(map(str.strip, cells)) for _, cells in _parse(body(), "\t"))
    except InputError:
        return whole_rows == lines
    return len(header.cells) > 1 and whole_rows == lines and quoted_rows < lines
