"""Read a pool: unlabelled texts, which are all held in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from textkiln._support.progress import log
from textkiln.data.tables.columns import describe, joined, names_of, text_columns
from textkiln.data.tables.names import Names, listed
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import Table
from textkiln.errors import InputError, require

MAX_ROWS, MAX_CHARACTERS = 1_000_000, 1_000_000_000

T = TypeVar("T")


@dataclass(frozen=True)
class Unlabelled:
    texts: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)  # for a model to remember


def limited(rows: Iterable[T], name: str, size: Callable[[T], int]) -> Iterator[T]:
    """Stops at the first row past the limits of a pool."""
    characters = 0
    for number, row in enumerate(rows, start=1):
        characters += size(row)
        if number > MAX_ROWS or characters > MAX_CHARACTERS:
            limit = f"{MAX_ROWS:,} rows" if number > MAX_ROWS else f"{MAX_CHARACTERS:,} characters"
            raise InputError(f"{name} is over the limit of {limit}. Give a random sample of it.")
        yield row


def read_pool(path: Path, options: TableOptions, usual: Names = None) -> Unlabelled:
    """A pool that stands alone, so that the options are about its table."""
    with open_table(path, options, (usual,), lines_ok=True) as table:
        return _read(table, text_columns(table, options.text, usual))


def read_further_pool(path: Path, encoding: str | None, usual: Names) -> Unlabelled:
    """A pool beside a labelled table, whose texts are in the `usual` columns."""
    with open_table(path, TableOptions(encoding=encoding), (usual,), lines_ok=True) as table:
        try:
            columns = text_columns(table, None, usual)
        except InputError as error:
            raise InputError(
                f"Cannot tell which column of {table.name} holds the texts. "
                f"Give it one header row, with one column called {listed(usual)[0]!r}."
            ) from error
        return _read(table, columns)


def first_texts(
    path: Path, options: TableOptions, limit: int | None = None, usual: Names = None
) -> list[str]:
    with open_table(path, options, (usual,), lines_ok=True) as table:
        return list(islice(_texts(table, text_columns(table, options.text, usual)), limit))


def _texts(table: Table, columns: list[int]) -> Iterator[str]:
    return (joined(cells, columns) for _, cells in table.rows())


def _read(table: Table, columns: list[int]) -> Unlabelled:
    log.info("Unlabelled texts are in %s.", describe(table, columns))
    texts = list(limited(_texts(table, columns), f"The pool {table.name}", len))
    require(any(map(str.strip, texts)), f"{table.name} has no texts.")
    return Unlabelled(texts, {"text_column": names_of(table, columns)})
