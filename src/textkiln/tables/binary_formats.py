"""Workbooks and Parquet."""

import io
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from textkiln.errors import InputError, first_line, import_extra, require
from textkiln.progress import log
from textkiln.tables.header import SAMPLE_ROWS, find_header
from textkiln.tables.opener import open_bytes
from textkiln.tables.table import Row, Table, Typed


def read_workbook(content: bytes, name: str, expected: Collection[str], sheet: str | None) -> Table:
    sheets, too_large = _read_sheets(content, name, sheet)
    headers = {
        title: header
        for title, rows in sheets.items()
        if (header := find_header(rows[:SAMPLE_ROWS], expected))
    }
    for title in too_large:
        problem = (
            f"Sheet {title!r} of {name} spans too many cells: the limit is about ten million, "
            "empty ones included. Delete any stray cell far from the table, or save it as CSV."
        )
        require(any(header.known_names for header in headers.values()), problem)
        log.warning("%s It is not read.", problem)
    require(headers, f"{name} is empty.")
    likely = [title for title, header in headers.items() if header.known_names] or list(headers)
    require(len(likely) == 1, f"{name} has several sheets: {likely}. Choose one with --sheet.")
    if len(headers) > 1:
        log.info("Reading sheet %r.", likely[0])
    header, rows = headers[likely[0]], sheets[likely[0]]

    def body() -> Iterator[Row]:
        last = header.number
        for number, cells in rows:
            if number > last:
                yield from (
                    (blank, []) for blank in (last + 1, number - 1) if last < blank < number
                )
                yield (last := number), cells

    return Table(name, header.columns(), body, "row", titled=bool(header.titles))


def _read_sheets(
    content: bytes, name: str, sheet: str | None
) -> tuple[dict[str, list[Row]], list[str]]:
    """The sheets' filled rows, and the titles of those that do not fit in memory."""
    sheets, too_large, wanted = {}, [], [sheet] if sheet else None
    command = [sys.executable, "-P", "-m", "textkiln.tables.sheet_process"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    while wanted != []:
        done = subprocess.run(
            command, input=pickle.dumps((content, wanted)), capture_output=True, env=environment
        )
        answers, said = io.BytesIO(done.stdout), done.stderr.decode(errors="replace").strip()
        unreadable = f"{name} is not a readable workbook ({said.rpartition(chr(10))[2][:200]})."
        require(done.stdout, unreadable)
        titles = pickle.load(answers)
        require(
            sheet in (None, *titles), f"{name} has no sheet {sheet!r}. Its sheets are {titles}."
        )
        wanted = wanted or titles
        while answers.tell() < len(done.stdout):
            sheets[wanted.pop(0)] = [(n, list(map(_cell, row))) for n, row in pickle.load(answers)]
        if wanted:
            require(done.returncode < 0 or re.search("(?i)memory|cell limit", said), unreadable)
            too_large.append(wanted.pop(0))
    return sheets, too_large


def read_parquet(path: Path, name: str) -> Table:
    arrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")

    def damaged(error: Exception) -> InputError:
        return InputError(f"{name} is not a readable Parquet file ({first_line(error)}).")

    def rows() -> Iterator[Row]:
        try:
            with open_bytes(path, name) as raw, parquet.ParquetFile(raw) as file:
                batches = ([c.to_pylist() for c in b.columns] for b in file.iter_batches(4096))
                records = (record for batch in batches for record in zip(*batch, strict=True))
                for number, record in enumerate(records, start=1):
                    yield number, [_cell(value) for value in record]
        except (arrow.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        with open_bytes(path, name) as raw:
            return Table(name, parquet.read_schema(raw).names, rows, "row", has_records=True)
    except (arrow.ArrowException, OSError) as error:
        raise damaged(error) from error


def _cell(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode(errors="backslashreplace")
    if value is None or value != value:
        return Typed("", None)
    # A workbook stores every number as a float, and shows 7.0 as 7.
    return Typed(
        str(int(value) if isinstance(value, float) and value.is_integer() else value), value
    )
