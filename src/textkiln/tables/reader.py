"""The one table reader: works out a file's format from its content."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textkiln.errors import InputError, require
from textkiln.progress import log
from textkiln.tables import line_formats
from textkiln.tables.binary_formats import read_parquet, read_workbook
from textkiln.tables.delimited import Dialect, read_delimited, sniff
from textkiln.tables.names import Names, listed, plain
from textkiln.tables.options import TableOptions
from textkiln.tables.table import Table
from textkiln.tables.text_file import TextFile

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_table(
    path: Path, options: TableOptions, expected: Iterable[Names] = (), lines_ok: bool = False
) -> Iterator[Table]:
    """Open a file, or standard input for "-".

    `expected` are column names that mark the header. With `lines_ok`, a file that is not
    evidently a table is read as one text a line.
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
        yield _read(path, name, options, names, lines_ok)


def _read(path: Path, name: str, options: TableOptions, names: list[str], lines_ok: bool) -> Table:
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature in _WORKBOOK_SIGNATURES:
        return read_workbook(path, name, names, options.sheet)
    if signature == b"PAR1":
        return read_parquet(path, name)

    file = TextFile.open(path, name, options.encoding)
    if not file.encoding.startswith("utf"):
        log.info("Reading %s as %s; --encoding overrides that.", name, file.encoding)
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    suffix = path.suffix.lower()
    if first and (suffix in (".jsonl", ".ndjson", ".json") or first.replace(" ", "")[:2] == '{"'):
        return line_formats.read_json_lines(file)
    if line_formats.FASTTEXT_LABEL.search(first):
        return line_formats.read_fasttext(file)
    dialect = sniff(file, names)
    if dialect is None:
        raise InputError(f"{name} is empty.")
    if lines_ok and suffix not in (".csv", ".tsv") and not _is_evident(dialect, names):
        return line_formats.read_plain(file)
    return read_delimited(file, dialect)


def _is_evident(dialect: Dialect, names: list[str]) -> bool:
    header = dialect.header
    if len(header.cells) == 1:
        return not header.titles and plain(header.cells[0]) in map(plain, ["text", *names])
    return header.known_names > 0 and header.fit >= 0.5
