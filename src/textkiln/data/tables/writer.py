"""The one table writer: chooses the format by the file's name."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from textkiln._support.progress import log
from textkiln.data.tables.formats.base import Write, Writer
from textkiln.data.tables.formats.delimited_writer import DelimitedWriter
from textkiln.data.tables.formats.json_lines import JsonLinesWriter
from textkiln.data.tables.formats.parquet import ParquetWriter
from textkiln.data.tables.formats.workbook.writer import WorkbookWriter
from textkiln.data.tables.opener import COMPRESSED_SUFFIXES
from textkiln.data.tables.table import Row, Table
from textkiln.errors import require

# Any other name gets CSV or TSV, unless it promises a format that is only read.
WRITERS: dict[str, type[Writer]] = {
    ".jsonl": JsonLinesWriter,
    ".ndjson": JsonLinesWriter,
    ".parquet": ParquetWriter,
    ".xlsx": WorkbookWriter,
}
_UNWRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".json", *COMPRESSED_SUFFIXES)


def writer_for(path: Path, between: str | None = None, schema: Any = None) -> Writer:
    suffix = path.suffix.lower()
    require(
        suffix not in _UNWRITTEN,
        f"Cannot write {suffix} files. End `out=` in .csv, .tsv, .jsonl, .xlsx or .parquet.",
    )
    return WRITERS.get(suffix, DelimitedWriter)(path, between, schema)


def table_writer(
    path: Path | None, columns: Sequence[str], between: str | None = None, schema: Any = None
) -> AbstractContextManager[Write]:
    """Yield a function that writes one row, as CSV to standard output if there is no path."""
    if path is None:
        return nullcontext(DelimitedWriter(Path("-"), between).begin(sys.stdout, columns))
    return writer_for(path, between, schema).open(columns)


def editor_for(path: Path, table: Table, rows: list[Row]) -> Writer:
    """Of an open table and all its rows. Refuses a file that could not be written as it is."""
    writer = writer_for(path)
    require(
        table.format == writer.format,
        f"{path} is in {table.format} format, and writing it as {writer.format} could lose "
        "some of it. Save it in the format that its name says, or choose another `out=`.",
    )
    return writer.editor(table, rows)


def with_added(columns: list[str], added: list[str]) -> list[str]:
    """An input's columns, renamed where they would clash with the `added` ones, and then those."""
    kept = list(columns)
    for index, name in enumerate(columns):
        if name in added:
            while kept[index] in added + columns:
                kept[index] = "input_" + kept[index]
            log.warning("The input's column %r is written as %r.", name, kept[index])
    return kept + added
