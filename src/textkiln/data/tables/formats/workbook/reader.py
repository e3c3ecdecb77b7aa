"""Read the table in a workbook."""

import io
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from textkiln._support.progress import log
from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.workbook.cells import FIRST_SHEET
from textkiln.data.tables.header import SAMPLE_ROWS, find_header
from textkiln.data.tables.names import plain
from textkiln.data.tables.opener import open_bytes
from textkiln.data.tables.table import BLANK, Row, Table, Typed
from textkiln.data.tables.values import value_text
from textkiln.errors import require

_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Sheet:
    content: bytes  # of the whole workbook
    title: str
    header: int  # its row, counted from 1
    left: int  # the empty columns before the table


def read(source: Source) -> Table | None:
    if source.signature not in _SIGNATURES:
        return None
    with open_bytes(source.path, name := source.name) as file:
        content = file.read()
    sheets, lefts, too_large = _read_sheets(content, name, source.options.sheet)
    headers = {
        title: header
        for title, rows in sheets.items()
        if (header := find_header(rows[:SAMPLE_ROWS], source.expected))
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
    advice = "Choose one with `sheet=`."
    if source.needed:
        names = set(map(plain, source.needed))
        fitting = [t for t, header in headers.items() if names <= set(map(plain, header.cells))]
        likely = [FIRST_SHEET] if FIRST_SHEET in fitting else fitting or likely[:1]
        advice = f"Rename the one that is meant to {FIRST_SHEET}."
    require(len(likely) == 1, f"{name} has several sheets: {likely}. {advice}")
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

    layout = Sheet(content, likely[0], header.number, lefts[likely[0]])
    titled, named = bool(header.titles), likely[0] if len(headers) > 1 else None
    return Table(name, header.columns(), body, "row", False, titled, "workbook", layout, named)


def _read_sheets(
    content: bytes, name: str, sheet: str | None
) -> tuple[dict[str, list[Row]], dict[str, int], list[str]]:
    """The sheets' filled rows and first columns, and the titles of those too large for memory."""
    sheets, lefts, too_large, wanted = {}, {}, [], [sheet] if sheet else None
    command = [sys.executable, "-P", "-m", "textkiln.data.tables.formats.workbook.process"]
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
            lefts[wanted[0]], rows = pickle.load(answers)
            sheets[wanted.pop(0)] = [(n, list(map(_cell, row))) for n, row in rows]
        if wanted:
            require(done.returncode < 0 or re.search("(?i)memory|cell limit", said), unreadable)
            too_large.append(wanted.pop(0))
    return sheets, lefts, too_large


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value or BLANK
    # A workbook stores every number as a float, and shows 7.0 as 7.
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    return Typed(value_text(value), value)
