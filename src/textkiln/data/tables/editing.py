"""Write a user's table again with cells changed or added, and all else in its file as it was."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

from textkiln._support.atomic import atomic_path
from textkiln.data.tables.delimited import Delimited
from textkiln.data.tables.guard import guarded
from textkiln.data.tables.sheet_editor import SheetEditor
from textkiln.data.tables.sheet_reader import Sheet
from textkiln.data.tables.table import BLANK, Row, Table
from textkiln.data.tables.writer import line_writer, table_writer, written_format
from textkiln.errors import require

Cells = Sequence[str]


@dataclass
class Editor:
    """For a file that holds nothing but its table."""

    path: Path
    schema: Any = None

    def write(self, columns: Cells, rows: Iterable[Cells]) -> None:
        """Columns and rows come in the order in which they were read, and new ones follow."""
        with table_writer(self.path, columns, schema=self.schema) as write:
            for row in rows:
                write(row)

    def lines(self, columns: Cells, rows: Iterable[Cells]) -> str | None:
        """What adds these rows at the end of the file after `write`, if its format allows that."""
        if written_format(self.path) in ("workbook", "Parquet"):
            return None
        write = line_writer(lines := io.StringIO(), self.path.suffix.lower(), columns)
        for row in rows:
            write(row)
        return lines.getvalue()


def editor_for(path: Path, table: Table, rows: list[Row]) -> Editor:
    """Of an open table and all its rows. Refuses a file that could not be written as it is."""
    require(
        table.format == written_format(path),
        f"{path} is in {table.format} format, and writing it as {written_format(path)} could lose "
        "some of it. Save it in the format that its name says, or choose another `out=`.",
    )
    numbers, read = [n for n, _ in rows], [list(table.columns), *(list(row) for _, row in rows)]
    if isinstance(table.layout, Delimited):
        return _Lines(path, table.layout, numbers, read)
    if isinstance(table.layout, Sheet):
        return _Workbook(path, table.layout, numbers, read)
    return Editor(path, table.schema)


class _Workbook(Editor):
    def __init__(self, path: Path, sheet: Sheet, numbers: list[int], read: list[list[str]]) -> None:
        super().__init__(path)
        self._editor = SheetEditor(sheet.content, sheet.title, str(path))
        self._numbers, self._read, self._left = [sheet.header, *numbers], read, sheet.left

    def write(self, columns: Cells, rows: Iterable[Cells]) -> None:
        changes, numbers = {}, self._numbers
        for at, (old, new) in enumerate(zip_longest(self._read, [columns, *rows], fillvalue=())):
            number = numbers[at] if at < len(numbers) else numbers[-1] + at - len(numbers) + 1
            if changed := _changed(old, new):
                changes[number] = {self._left + column: cell for column, cell in changed.items()}
        with atomic_path(self.path) as draft:
            self._editor.write(draft, changes)


class _Lines(Editor):
    """A CSV or TSV. It becomes UTF-8, since another encoding may lack a new text's letters."""

    def __init__(
        self, path: Path, layout: Delimited, numbers: list[int], read: list[list[str]]
    ) -> None:
        super().__init__(path)
        self._layout, self._read, lines = layout, read, list(layout.file.lines())
        ending = re.search(r"[\r\n]*$", lines[layout.header - 1])
        self._newline = (ending and ending[0]) or "\n"
        lines[-1] += "" if lines[-1].endswith(("\r", "\n")) else self._newline
        starts = [0, *(number - 1 for number in (layout.header, *numbers)), len(lines)]
        # Each row's lines, with the blank ones that follow it.
        self._above, *self._lines = (lines[start:end] for start, end in pairwise(starts))

    def write(self, columns: Cells, rows: Iterable[Cells]) -> None:
        # Excel needs a byte order mark to read as UTF-8 what it saved in another encoding.
        encoding = "utf-8" if self._layout.file.encoding == "utf-8" else "utf-8-sig"
        with (
            atomic_path(self.path) as draft,
            draft.open("w", encoding=encoding, newline="") as file,
        ):
            file.writelines(self._above)
            for at, row in enumerate([columns, *rows]):
                file.write(self._again(at, row) if at < len(self._read) else self._new(row))

    def lines(self, columns: Cells, rows: Iterable[Cells]) -> str:
        return "".join(map(self._new, rows))

    def _again(self, at: int, row: Cells) -> str:
        old, lines = self._read[at], iter(self._lines[at])
        if row == old and not self._layout.literal:  # Quoted rows cannot join unquoted ones.
            return "".join(lines)
        typed = (self._layout.first_row(lines) + [""] * len(old))[: len(old)]
        typed += [""] * (len(row) - len(old))
        for column, cell in _changed(old, row).items():
            typed[column] = guarded(cell)
        return self._line(typed) + "".join(lines)

    def _new(self, row: Cells) -> str:
        return self._line(map(guarded, row))

    def _line(self, cells: Iterable[str]) -> str:
        # With its usual line ending, csv quotes both kinds of line break.
        csv.writer(line := io.StringIO(), delimiter=self._layout.separator).writerow(cells)
        return line.getvalue().removesuffix("\r\n") + self._newline


def _changed(old: Cells, new: Cells) -> dict[int, str]:
    pairs = enumerate(zip_longest(old, new, fillvalue=BLANK))
    return {column: after for column, (before, after) in pairs if before != after}
