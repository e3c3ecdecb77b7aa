"""The one table reader: works out a file's format from its content."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textkiln.data.tables import line_formats
from textkiln.data.tables.delimited import Dialect, read_delimited, sniff
from textkiln.data.tables.json_formats import STARTS_AS_JSON, read_json
from textkiln.data.tables.names import Names, listed, plain
from textkiln.data.tables.opener import open_bytes, uncompressed_name
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.parquet import read_parquet
from textkiln.data.tables.sheet_reader import read_workbook
from textkiln.data.tables.table import Table
from textkiln.data.tables.text_file import TextFile
from textkiln.errors import InputError, require

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_START = 20_000  # characters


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
        yield _read(path, name, options, names, lines_ok, needed)


def _read(
    path: Path,
    name: str,
    options: TableOptions,
    names: list[str],
    lines_ok: bool,
    needed: Collection[str],
) -> Table:
    with open_bytes(path, name) as stream:
        signature = stream.read(4)
        if signature in _WORKBOOK_SIGNATURES:
            return read_workbook(signature + stream.read(), name, names, options.sheet, needed)
    if signature == b"PAR1":
        return read_parquet(path, name)

    file = TextFile.open(path, name, options.encoding)
    start, suffix = file.start(_START).strip(), uncompressed_name(path).suffix.lower()
    if start and (suffix in (".jsonl", ".ndjson", ".json") or STARTS_AS_JSON.match(start)):
        return read_json(file)
    if line_formats.FASTTEXT_LABEL.search(start.partition("\n")[0]):
        return line_formats.read_fasttext(file)
    dialect = sniff(file, names)
    if dialect is None:
        raise InputError(f"{name} is empty.")
    regular = len(dialect.header.cells) > 1 and dialect.header.fit == 1
    if "\n__label__" in start and not (regular or _is_evident(dialect, names)):
        return line_formats.read_fasttext(file)  # whose first line has no label
    if lines_ok and suffix not in (".csv", ".tsv") and not _is_evident(dialect, names):
        return line_formats.read_plain(file)
    return read_delimited(file, dialect)


def _is_evident(dialect: Dialect, names: list[str]) -> bool:
    header = dialect.header
    if len(header.cells) == 1:
        return not header.titles and plain(header.cells[0]) in map(plain, ["text", *names])
    return header.known_names > 0 and header.fit >= 0.5
