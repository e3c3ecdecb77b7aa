"""Workbooks and Parquet."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from textkiln.errors import InputError, first_line, import_extra, require
from textkiln.progress import log
from textkiln.tables.header import SAMPLE_ROWS, find_header
from textkiln.tables.table import Row, Table


def read_workbook(path: Path, name: str, expected: Collection[str], sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        require(
            sheet is None or sheet in book.sheet_names,
            f"{name} has no sheet {sheet!r}. Its sheets are {book.sheet_names}.",
        )
        sheets = {
            title: [
                (number, [_cell(value) for value in values])
                for number, values in enumerate(
                    book.get_sheet_by_name(title).to_python(skip_empty_area=False), start=1
                )
            ]
            for title in ([sheet] if sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise InputError(f"{name} is not a readable workbook ({first_line(error)}).") from error
    headers = {
        title: header
        for title, rows in sheets.items()
        if (header := find_header(rows[:SAMPLE_ROWS], expected))
    }
    require(headers, f"{name} is empty.")
    likely = [title for title, header in headers.items() if header.known_names] or list(headers)
    require(len(likely) == 1, f"{name} has several sheets: {likely}. Choose one with --sheet.")
    if len(headers) > 1:
        log.info("Reading sheet %r.", likely[0])
    header, rows = headers[likely[0]], sheets[likely[0]]
    return Table(name, header.columns(), lambda: rows[header.number :], unit="row")


def read_parquet(path: Path, name: str) -> Table:
    arrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")

    def damaged(error: Exception) -> InputError:
        return InputError(f"{name} is not a readable Parquet file ({first_line(error)}).")

    def rows() -> Iterator[Row]:
        try:
            with parquet.ParquetFile(path) as file:
                batches = ([c.to_pylist() for c in b.columns] for b in file.iter_batches(4096))
                records = (record for batch in batches for record in zip(*batch, strict=True))
                for number, record in enumerate(records, start=1):
                    yield number, [_cell(value) for value in record]
        except (arrow.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        return Table(name, parquet.read_schema(path).names, rows, unit="row")
    except (arrow.ArrowException, OSError) as error:
        raise damaged(error) from error


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    # A workbook stores every number as a float, and shows 7.0 as 7.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
