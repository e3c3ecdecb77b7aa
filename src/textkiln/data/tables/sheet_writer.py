"""Write a new workbook, a row at a time."""

import math
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from textkiln.data.tables.table import Row
from textkiln.data.tables.values import TypedNumber, value_of
from textkiln.errors import require

FIRST_SHEET = "Sheet1"
SHEET_ROWS, _CELL_CHARACTERS = 1_048_575, 32_767
DATE, DATE_AND_TIME, _TIME, _DURATION = 14, 22, 21, 46  # the number formats that are built in
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_TRUE_DAY = 61  # Before it, spreadsheets count a leap day that 1900 did not have.
_OWN_PARTS = {
    *("[Content_Types].xml", "_rels/.rels", "docProps/app.xml", "docProps/core.xml"),
    *("xl/_rels/workbook.xml.rels", "xl/workbook.xml", "xl/worksheets/sheet1.xml"),
    *("xl/styles.xml", "xl/theme/theme1.xml"),
}


def require_fits_sheet(rows: Iterable[Row], name: str) -> None:
    for done, (number, cells) in enumerate(rows, start=1):
        require(
            done <= SHEET_ROWS and max(map(len, cells)) <= _CELL_CHARACTERS,
            f"A workbook holds {SHEET_ROWS:,} rows of {_CELL_CHARACTERS:,} characters a cell, "
            f"which {name} {number} exceeds. End `out=` in .csv or .parquet.",
        )


def require_replaceable(path: Path) -> None:
    """A workbook may hold much besides a table, unless it is as `workbook_writer` left it."""
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            same = set(book.namelist()) == _OWN_PARTS
            require(
                same and b"<AppVersion>12.0000<" in book.read("docProps/app.xml"),
                f"{path} was saved by another program, and replacing it would lose its sheets, "
                "formulas and formatting. Choose another `out=`, or delete it first.",
            )


def sheet_value(cell: Any) -> tuple[bool | float | str, int | None]:
    """What a sheet stores, and the number format of a date. What it cannot hold is text."""
    value = value_of(cell)
    if isinstance(value, bool):
        return value, None
    if isinstance(value, int | float | Decimal) and _fits(value):
        return float(value), None
    if isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None):
        span, form = _since_day_zero(value)
        days = span / timedelta(days=1)
        earliest = _FIRST_TRUE_DAY if isinstance(value, date) else 0
        if days >= earliest and not span % timedelta(milliseconds=1):
            return days, form
    return "" if cell is None else str(cell), None


def _fits(number: float | Decimal) -> bool:
    if isinstance(number, float):
        return number.is_exact if isinstance(number, TypedNumber) else math.isfinite(number)
    # A spreadsheet shows 15 digits, and would spoil a longer id when it is saved.
    return abs(number) < 10**15 and number == Decimal(f"{float(number):.15g}")


def _since_day_zero(value: date | time | timedelta) -> tuple[timedelta, int]:
    if isinstance(value, timedelta):
        return value, _DURATION
    if isinstance(value, time):
        return datetime.combine(_DAY_ZERO, value) - _DAY_ZERO, _TIME
    if isinstance(value, datetime):  # perhaps of pandas, whose spans end at 292 years
        plain = datetime.combine(value.date(), value.time())
        finer = timedelta(microseconds=bool(getattr(value, "nanosecond", 0)))
        return plain + finer - _DAY_ZERO, DATE_AND_TIME
    return value - _DAY_ZERO.date(), DATE


class _EveryDigit(float):
    """XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


@contextmanager
def workbook_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[list[Any]], None]]:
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
        add(columns)
        yield add
        book.close()
