"""The one table reader: works out a file's format from its content."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textkiln.data.tables.formats import (
    delimited,
    fasttext,
    json_document,
    json_lines,
    parquet,
    plain,
)
from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.workbook import reader as workbook
from textkiln.data.tables.header import below_import_ids
from textkiln.data.tables.names import Names, listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.table import Table
from textkiln.errors import require

# The first that knows the file reads it. The last takes any text.
READERS = (
    workbook.read,
    parquet.read,
    json_lines.read,
    json_document.read,
    fasttext.read,
    plain.read,
    delimited.read,
)


@contextmanager
def open_table(
    path: Path,
    options: TableOptions,
    expected: Iterable[Names] = (),
    lines_ok: bool = False,
    needed: Collection[str] = (),
) -> Iterator[Table]:
    """Open a file, or standard input for "-".

    `expected` are column names that mark the header. With `lines_ok`, a file that is not
    evidently a table is read as one text a line. In a workbook, the sheet with all the `needed`
    columns is read.
    """
    name = "standard input" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        if str(path) == "-" or not path.is_file():
            require(str(path) == "-" or path.exists(), f"There is no file {name}.")
            require(not path.is_dir(), f"{name} is a folder. Give a table, such as a CSV file.")
            # A pipe can be read only once, and the format must be known before the first row.
            stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        names = [column for group in (options.text, *expected) for column in listed(group)]
        source = Source(path, name, options, names, lines_ok, needed)
        yield below_import_ids(next(table for read in READERS if (table := read(source))))
