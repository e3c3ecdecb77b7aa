"""Read and write Parquet. A column that is only carried is copied as Arrow holds it."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from textkiln.data.tables.formats.base import Source, Write, Writer
from textkiln.data.tables.formats.parquet_types import Kind
from textkiln.data.tables.opener import open_bytes
from textkiln.data.tables.table import BLANK, Row, Table, Typed
from textkiln.data.tables.values import json_text, value_of, value_text
from textkiln.errors import InputError, first_line, import_extra

_ROWS_PER_GROUP = 4096
_STRINGS = ("string", "large_string", "string_view")


class _Stored(Typed):
    """A cell that knows its place in an array, since Python has no nanoseconds or year 0."""

    array: Any
    at: int


def read(source: Source) -> Table | None:
    if source.signature != b"PAR1":
        return None
    (arrow, parquet), name = _libraries(), source.name

    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            with open_bytes(source.path, name) as raw, parquet.ParquetFile(raw) as file:
                yield file
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                f"{name} is not a readable Parquet file ({first_line(error)})."
            ) from error

    def rows() -> Iterator[Row]:
        with opened() as file:
            batches = (map(_cells, batch.columns) for batch in file.iter_batches(_ROWS_PER_GROUP))
            records = (list(row) for batch in batches for row in zip(*batch, strict=True))
            yield from enumerate(records, start=1)

    with opened() as file:
        schema = file.schema_arrow
    return Table(name, schema.names, rows, "row", True, format="Parquet", schema=schema)


def _cells(array: Any) -> list[str]:
    if str(array.type) in _STRINGS:
        return [BLANK if text is None else text for text in array.to_pylist()]
    cells: list[str] = []
    for at, value in enumerate(_values(array)):
        cells.append(cell := _Stored(value_text(value), value))
        cell.array, cell.at = array, at
    return cells


def _values(array: Any) -> list[Any]:
    """One that Python cannot hold is given as Arrow prints it."""
    with suppress(ValueError, OverflowError, KeyError):
        return array.to_pylist()
    if len(array) > 1:
        return _values(array[: len(array) // 2]) + _values(array[len(array) // 2 :])
    with suppress(ValueError, NotImplementedError):
        return array.cast("string").to_pylist()
    whole = {"window": 2**30, "container_window": 2**30, "skip_new_lines": True}
    return [array.to_string(**whole)[1:-1]]


class ParquetWriter(Writer):
    format, repeats_names = "Parquet", False

    def fill(self, draft: Path, columns: Sequence[str]) -> AbstractContextManager[Write]:
        return parquet_writer(draft, columns, schema=self.schema)


@contextmanager
def parquet_writer(
    path: Path,
    columns: Sequence[str],
    types: Mapping[str, str] = {},
    rows_per_group: int = _ROWS_PER_GROUP,
    schema: Any = None,
) -> Iterator[Write]:
    """The rows wait on disk until every column's type is known. One of mixed types becomes text.

    The first columns keep their types in `schema`, unless given a value of another.
    """
    arrow, parquet = _libraries()
    named = {at: arrow.field("", types[name]) for at, name in enumerate(columns) if name in types}
    carried = dict(enumerate(schema or ()))
    rows: list[Sequence[Any]] = []

    def put_aside() -> None:
        group, arrays = list(zip(*rows, strict=True)), {}
        for at, field in list(carried.items()):
            try:
                arrays[at] = _carried(arrow, group[at], field.type)
                carried[at] = field.with_nullable(field.nullable or arrays[at].null_count > 0)
            except (arrow.ArrowException, ValueError, TypeError, OverflowError):
                del carried[at]
        values = [own if at in named else list(map(value_of, own)) for at, own in enumerate(group)]
        pickle.dump((values, arrays), spool)
        rows.clear()

    def add(row: Sequence[Any]) -> None:
        if len(rows) == rows_per_group:
            put_aside()
        rows.append(row)

    with tempfile.TemporaryFile() as spool:
        yield add
        if rows:
            put_aside()
        fields = named | carried
        kinds = {at: Kind() for at in range(len(columns)) if at not in fields}
        for values, _ in _groups(spool) if kinds else ():
            for at, kind in kinds.items():
                kind.see(values[at])
        convert: dict[int, Callable[[Any], Any]] = {}
        for at, kind in kinds.items():
            found = kind.arrow_type(arrow)
            fields[at] = arrow.field("", "string" if found is None else found)
            convert[at] = _as_text if found is None else kind.fitted
        # What pandas noted there is about columns by their names.
        notes = schema.metadata if schema and schema.names == columns[: len(schema)] else None
        whole = arrow.schema([fields[at].with_name(n) for at, n in enumerate(columns)], notes)
        with parquet.ParquetWriter(path, whole) as writer:
            for values, arrays in _groups(spool):
                for at in fields.keys() - carried.keys():
                    own = list(map(convert[at], values[at])) if at in convert else values[at]
                    arrays[at] = arrow.array(own, fields[at].type)
                writer.write_table(arrow.table([arrays[at] for at in sorted(arrays)], schema=whole))


def _carried(arrow: Any, cells: Sequence[Any], kind: Any) -> Any:
    def source(numbered: tuple[int, Any]) -> tuple[int, int] | None:
        """The same for cells that follow each other in one array."""
        at, cell = numbered
        return (id(cell.array), cell.at - at) if type(cell) is _Stored else None

    pieces, is_text = [], str(kind) in _STRINGS
    for stored, numbered in groupby(enumerate(cells), source):
        run = [cell for _, cell in numbered]
        if stored and run[0].array.type == kind:
            pieces.append(run[0].array.slice(run[0].at, len(run)))
            continue
        values = [None if v == "" and not is_text else v for v in map(value_of, run)]
        blank = values.count(None) == len(run)
        pieces.append(arrow.nulls(len(run), kind) if blank else arrow.array(values, kind))
        if pieces[-1].to_pylist() != values:
            raise TypeError
    return arrow.concat_arrays(pieces)


def _groups(spool: IO[bytes]) -> Iterator[Any]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return json_text(value) if isinstance(value, bool) else value_text(value)


def _libraries() -> tuple[Any, Any]:
    return import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
