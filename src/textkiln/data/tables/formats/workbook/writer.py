"""Write a new workbook, a row at a time, or the changed cells of a user's own."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, count, zip_longest
from pathlib import Path
from typing import Any

from textkiln._support.atomic import atomic_path
from textkiln.data.tables.formats.base import Cells, Write, Writer, changed_cells
from textkiln.data.tables.formats.workbook.cells import (
    CELL_CHARACTERS,
    FIRST_SHEET,
    SHEET_ROWS,
    sheet_value,
)
from textkiln.data.tables.formats.workbook.reader import Sheet
from textkiln.data.tables.table import Row, Table
from textkiln.errors import require

_OWN_PARTS = {
    *("[Content_Types].xml", "_rels/.rels", "docProps/app.xml", "docProps/core.xml"),
    *("xl/_rels/workbook.xml.rels", "xl/workbook.xml", "xl/worksheets/sheet1.xml"),
    *("xl/styles.xml", "xl/theme/theme1.xml"),
}


class WorkbookWriter(Writer):
    format = "workbook"

    @contextmanager
    def fill(self, draft: Path, columns: Sequence[str]) -> Iterator[Write]:
        _require_replaceable(self.path)
        with _new_workbook(draft) as add:
            add(columns)
            yield lambda row: add(self.flat(row))

    def require_room(self, rows: Iterable[Row], name: str) -> None:
        for done, (number, cells) in enumerate(rows, start=1):
            require(
                done <= SHEET_ROWS and max(map(len, cells)) <= CELL_CHARACTERS,
                f"A workbook holds {SHEET_ROWS:,} rows of {CELL_CHARACTERS:,} characters a cell, "
                f"which {name} {number} exceeds. End `out=` in .csv or .parquet.",
            )

    def editor(self, table: Table, rows: list[Row]) -> Writer:
        return _Editor(self.path, table, rows)


class _Editor(WorkbookWriter):
    def __init__(self, path: Path, table: Table, rows: list[Row]) -> None:
        # It loads XlsxWriter, which would slow the start of every command.
        from textkiln.data.tables.formats.workbook.editor import SheetEditor

        super().__init__(path)
        sheet: Sheet = table.layout
        self._editor, self._left = SheetEditor(sheet.content, sheet.title, str(path)), sheet.left
        self._numbers = [sheet.header, *(number for number, _ in rows)]
        self._read = [list(table.columns), *(list(cells) for _, cells in rows)]

    def write(self, columns: Sequence[str], rows: Iterable[Cells]) -> None:
        changes, numbers = {}, chain(self._numbers, count(self._numbers[-1] + 1))
        pairs = zip_longest(self._read, [columns, *rows], fillvalue=())
        for number, (old, new) in zip(numbers, pairs, strict=False):
            if changed := changed_cells(old, new):
                changes[number] = {self._left + column: cell for column, cell in changed.items()}
        with atomic_path(self.path) as draft:
            self._editor.write(draft, changes)


def _require_replaceable(path: Path) -> None:
    """A workbook may hold much besides a table, unless it is as `_new_workbook` left it."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            same = set(book.namelist()) == _OWN_PARTS
            require(
                same and b"<AppVersion>12.0000<" in book.read("docProps/app.xml"),
                f"{path} was saved by another program, and replacing it would lose its sheets, "
                "formulas and formatting. Choose another `out=`, or delete it first.",
            )


class _EveryDigit(float):
    """XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


@contextmanager
def _new_workbook(path: Path) -> Iterator[Write]:
    """Text is stored as text, so it needs no mark to keep it from running as a formula."""
    import xlsxwriter

    numbers = count()

    @cache
    def dated(column: int, form: int) -> Any:
        sheet.set_column(column, column, 18)  # A date too wide for its column shows as ###.
        return book.add_format({"num_format": form})

    def add(row: Sequence[Any]) -> None:
        at = next(numbers)
        for column, (value, form) in enumerate(map(sheet_value, row)):
            if isinstance(value, bool):
                failed = sheet.write_boolean(at, column, value)
            elif not isinstance(value, str):
                failed = sheet.write_number(
                    at, column, _EveryDigit(value), form and dated(column, form)
                )
            elif value.startswith("<r>") and value.endswith("</r>"):
                # XlsxWriter would take it for markup of its own.
                failed = sheet.write_rich_string(at, column, "<", "r", value[2:])
            else:
                failed = value and sheet.write_string(at, column, value)
            require(not failed, f"Row {at + 1} does not fit a workbook. End `out=` in .csv.")

    with tempfile.TemporaryDirectory() as scratch, path.open("wb") as file:
        book = xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        )
        sheet = book.add_worksheet(FIRST_SHEET)
        yield add
        book.close()
