"""Write rows as CSV, TSV, JSON Lines, XLSX or Parquet."""

import csv
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from textkiln._support.atomic import atomic_path, require_file_destination
from textkiln._support.progress import log
from textkiln.data.tables.guard import guarded
from textkiln.data.tables.opener import COMPRESSED_SUFFIXES
from textkiln.data.tables.parquet import parquet_writer
from textkiln.data.tables.sheet_writer import require_replaceable, workbook_writer
from textkiln.data.tables.values import json_text, value_of
from textkiln.errors import require

_JSON_LINES = (".jsonl", ".ndjson")
_UNWRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".json", *COMPRESSED_SUFFIXES)

Write = Callable[[Sequence[Any]], object]


@contextmanager
def table_writer(
    path: Path | None, columns: Sequence[str], between: str | None = None, schema: Any = None
) -> Iterator[Write]:
    """Yield a function that writes one row, to standard output if there is no path.

    Where a format has no lists, `between` joins their items. `schema` is that of the table whose
    columns come first.
    """
    suffix = writable_suffix(path)
    if suffix in (*_JSON_LINES, ".parquet"):
        require(len(set(columns)) == len(columns), "Two columns have one name. Rename one.")

    with ExitStack() as stack:
        stream: IO[str] = sys.stdout
        if path is not None:
            require_file_destination(path)
            draft = stack.enter_context(atomic_path(path))
            if suffix == ".parquet":
                yield stack.enter_context(parquet_writer(draft, columns, schema=schema))
                return
            if suffix == ".xlsx":
                require_replaceable(path)
                add = stack.enter_context(workbook_writer(draft, columns))
                yield lambda row: add(_flat(row, between))
                return
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        write = line_writer(stream, suffix, columns, between)
        if suffix not in _JSON_LINES:
            write(columns)
        yield write


def writable_suffix(path: Path | None) -> str:
    suffix = path.suffix.lower() if path else ".csv"
    require(
        suffix not in _UNWRITTEN,
        f"Cannot write {suffix} files. End `out=` in .csv, .tsv, .jsonl, .xlsx or .parquet.",
    )
    return suffix


def written_format(path: Path) -> str:
    """As `Table.format` names it."""
    formats = {".xlsx": "workbook", ".parquet": "Parquet"} | dict.fromkeys(
        _JSON_LINES, "JSON Lines"
    )
    return formats.get(writable_suffix(path), "CSV")


def line_writer(
    stream: IO[str], suffix: str, columns: Sequence[str], between: str | None = None
) -> Write:
    """For the formats in which a row can be added at the end."""
    if suffix in _JSON_LINES:
        return lambda row: print(_json_line(columns, row), file=stream)
    separator = "\t" if suffix == ".tsv" else ","
    plain = csv.writer(stream, delimiter=separator, lineterminator="\n")
    # Before Python 3.13, csv leaves a carriage return unquoted unless lines end in one.
    quoted = csv.writer(stream, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)

    def write(row: Sequence[Any]) -> None:
        cells = [guarded(cell) if isinstance(cell, str) else cell for cell in _flat(row, between)]
        has_return = any(isinstance(cell, str) and "\r" in cell for cell in cells)
        (quoted if has_return else plain).writerow(cells)

    return write


def with_added(columns: list[str], added: list[str]) -> list[str]:
    """An input's columns, renamed where they would clash with the `added` ones, and then those."""
    kept = list(columns)
    for index, name in enumerate(columns):
        if name in added:
            while kept[index] in added + columns:
                kept[index] = "input_" + kept[index]
            log.warning("The input's column %r is written as %r.", name, kept[index])
    return kept + added


def _flat(row: Sequence[Any], between: str | None) -> list[Any]:
    return [str(between).join(map(str, c)) if isinstance(c, list) else c for c in row]


def _json_line(columns: Sequence[str], row: Sequence[Any]) -> str:
    return json_text(dict(zip(columns, map(value_of, row), strict=True)))
