"""What a format provides. `plain` is the shortest to copy, and `json_lines` also writes.

To be read, it has a function ``read(source) -> Table | None`` in `reader.READERS`, which gives None
for a file of another format. To be written, it has a `Writer` in `writer.WRITERS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, ClassVar

from textkiln._support.atomic import atomic_path, require_file_destination
from textkiln.data.tables.opener import open_bytes, uncompressed_name
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.table import BLANK, Row, Table
from textkiln.data.tables.text_file import TextFile
from textkiln.errors import require

_START_CHARACTERS = 20_000

Cells = Sequence[Any]
Write = Callable[[Cells], object]


@dataclass(frozen=True)
class Source:
    """A file that may be read any number of times, and what `open_table` was told of it."""

    path: Path
    name: str
    options: TableOptions
    expected: list[str]
    lines_ok: bool
    needed: Collection[str]

    @property
    def suffix(self) -> str:
        return uncompressed_name(self.path).suffix.lower()

    @cached_property
    def signature(self) -> bytes:
        with open_bytes(self.path, self.name) as file:
            return file.read(4)

    @cached_property
    def text(self) -> TextFile:
        return TextFile.open(self.path, self.name, self.options.encoding)

    @cached_property
    def start(self) -> str:
        return self.text.start(_START_CHARACTERS).strip()


@dataclass
class Writer(ABC):
    """Writes a table to `path`, whole or not at all."""

    format: ClassVar[str]  # as `Table.format` names it
    repeats_names: ClassVar[bool] = True  # whether two columns may have one name

    path: Path
    between: str | None = None  # what joins a list's items, in a format that has no lists
    schema: Any = None  # of the table whose columns come first

    @abstractmethod
    def fill(self, draft: Path, columns: Sequence[str]) -> AbstractContextManager[Write]:
        """Yield a function that adds a row to the draft."""

    @contextmanager
    def open(self, columns: Sequence[str]) -> Iterator[Write]:
        distinct = len(set(columns)) == len(columns)
        require(distinct or self.repeats_names, "Two columns have one name. Rename one.")
        require_file_destination(self.path)
        with atomic_path(self.path) as draft, self.fill(draft, columns) as write:
            yield write

    def write(self, columns: Sequence[str], rows: Iterable[Cells]) -> None:
        with self.open(columns) as write:
            for row in rows:
                write(row)

    def lines(self, columns: Sequence[str], rows: Iterable[Cells]) -> str | None:
        """What adds these rows at the end of the written file, if its format allows that."""
        return None

    def require_room(self, rows: Iterable[Row], name: str) -> None:  # noqa: B027
        """Refuse, before any long work, rows that are past the format's limits."""

    def editor(self, table: Table, rows: list[Row]) -> "Writer":
        """Given what was read from `path`, a writer that leaves all else in the file as it is.

        It takes columns and rows in the order in which they were read, and then any new ones.
        """
        return type(self)(self.path, schema=table.schema)

    def flat(self, row: Cells) -> list[Any]:
        return [str(self.between).join(map(str, c)) if isinstance(c, list) else c for c in row]


class LineWriter(Writer):
    """For a format of text, in which each row stands alone."""

    has_header: ClassVar[bool]

    @abstractmethod
    def line(self, columns: Sequence[str], row: Cells) -> str: ...

    @contextmanager
    def fill(self, draft: Path, columns: Sequence[str]) -> Iterator[Write]:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield self.begin(file, columns)

    def begin(self, stream: IO[str], columns: Sequence[str]) -> Write:
        if self.has_header:
            stream.write(self.line(columns, columns))
        return lambda row: stream.write(self.line(columns, row))

    def lines(self, columns: Sequence[str], rows: Iterable[Cells]) -> str:
        return "".join(self.line(columns, row) for row in rows)


def changed_cells(old: Cells, new: Cells) -> dict[int, str]:
    pairs = enumerate(zip_longest(old, new, fillvalue=BLANK))
    return {column: after for column, (before, after) in pairs if before != after}
