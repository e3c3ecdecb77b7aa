"""One text a line, for a file that is not evidently a table."""

from collections.abc import Iterator

from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.delimited import sniff
from textkiln.data.tables.table import Row, Table


def read(source: Source) -> Table | None:
    allowed = source.lines_ok and source.suffix not in (".csv", ".tsv")
    if not allowed or sniff(source).is_evident(source.expected):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(source.text.lines(), start=1):
            yield number, [line.rstrip("\r\n")] if line.strip() else []

    return Table(source.name, ["text"], rows)
