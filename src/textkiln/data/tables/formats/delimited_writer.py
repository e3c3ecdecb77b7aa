"""Write CSV and TSV: anew, or over a user's own with all that did not change as it was typed."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

from textkiln._support.atomic import atomic_path
from textkiln.data.tables.formats.base import Cells, LineWriter, Writer, changed_cells
from textkiln.data.tables.formats.delimited import Dialect
from textkiln.data.tables.guard import guarded
from textkiln.data.tables.table import Row, Table


class DelimitedWriter(LineWriter):
    format, has_header = "CSV", True

    def line(self, columns: Sequence[str], row: Cells) -> str:
        return self._joined([guarded(c) if isinstance(c, str) else c for c in self.flat(row)])

    def editor(self, table: Table, rows: list[Row]) -> Writer:
        return _Editor(self.path, table, rows)

    @cached_property
    def _joined(self) -> Callable[[Cells], str]:
        return _joiner("\t" if self.path.suffix.lower() == ".tsv" else ",", "\n")


class _Editor(DelimitedWriter):
    """The file becomes UTF-8, since another encoding may lack a new text's letters."""

    def __init__(self, path: Path, table: Table, rows: list[Row]) -> None:
        super().__init__(path)
        self._dialect: Dialect = table.layout
        self._read = [list(table.columns), *(list(cells) for _, cells in rows)]
        lines, header = list(self._dialect.file.lines()), self._dialect.header.number
        ending = re.search(r"[\r\n]*$", lines[header - 1])
        newline = (ending and ending[0]) or "\n"
        self._joined = _joiner(self._dialect.separator, newline)
        lines[-1] += "" if lines[-1].endswith(("\r", "\n")) else newline
        starts = [0, header - 1, *(number - 1 for number, _ in rows), len(lines)]
        # Each row's lines, with the blank ones that follow it.
        self._above, *self._lines = (lines[start:end] for start, end in pairwise(starts))

    def write(self, columns: Sequence[str], rows: Iterable[Cells]) -> None:
        # Excel needs a byte order mark to read as UTF-8 what it saved in another encoding.
        encoding = "utf-8" if self._dialect.file.encoding == "utf-8" else "utf-8-sig"
        with (
            atomic_path(self.path) as draft,
            draft.open("w", encoding=encoding, newline="") as file,
        ):
            file.writelines(self._above)
            for at, row in enumerate([columns, *rows]):
                is_old = at < len(self._read)
                file.write(self._again(at, row) if is_old else self.line(columns, row))

    def _again(self, at: int, row: Cells) -> str:
        old, lines = self._read[at], iter(self._lines[at])
        # Quoted rows cannot join unquoted ones.
        if row == old and not self._dialect.quotes_are_text:
            return "".join(lines)
        typed = (next(self._dialect.parse(lines))[1] + [""] * len(old))[: len(old)]
        typed += [""] * (len(row) - len(old))
        for column, cell in changed_cells(old, row).items():
            typed[column] = guarded(cell)
        return self._joined(typed) + "".join(lines)


def _joiner(separator: str, newline: str) -> Callable[[Cells], str]:
    # `writerow` returns what its file's `write` does. With its usual line ending, csv quotes both
    # kinds of line break.
    writer = csv.writer(SimpleNamespace(write=str), delimiter=separator)
    return lambda cells: writer.writerow(cells).removesuffix("\r\n") + newline
