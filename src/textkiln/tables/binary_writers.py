"""Write workbooks and Parquet a row at a time."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from textkiln.errors import import_extra, require
from textkiln.tables.table import Row

_SHEET_ROWS, _CELL_CHARACTERS = 1_048_575, 32_767
_ROWS_PER_GROUP = 4096


def require_fits_sheet(rows: Iterable[Row], name: str) -> None:
    for done, (number, cells) in enumerate(rows, start=1):
        require(
            done <= _SHEET_ROWS and max(map(len, cells)) <= _CELL_CHARACTERS,
            f"A workbook holds {_SHEET_ROWS:,} rows of {_CELL_CHARACTERS:,} characters a cell, "
            f"which {name} {number} exceeds. End --out in .csv or .parquet.",
        )


@contextmanager
def workbook_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[list[Any]], None]]:
    """Text is stored as text, so it needs no mark to keep it from running as a formula."""
    import xlsxwriter

    numbers = count()

    def add(row: Sequence[Any]) -> None:
        at = next(numbers)
        for column, cell in enumerate(row):
            value = getattr(cell, "value", cell)
            if isinstance(value, bool):
                failed = sheet.write_boolean(at, column, value)
            elif isinstance(value, int | float) and abs(value) < 1e15:  # Longer ones lose digits.
                failed = sheet.write_number(at, column, value)
            else:
                failed = cell and sheet.write_string(at, column, str(cell))
            require(not failed, f"Row {at + 1} does not fit a workbook. End --out in .csv.")

    with tempfile.TemporaryDirectory() as scratch, path.open("wb") as file:
        book = xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        )
        sheet = book.add_worksheet()
        add(columns)
        yield add
        book.close()


@contextmanager
def parquet_writer(
    path: Path,
    columns: Sequence[str],
    types: Mapping[str, str] = {},
    rows_per_group: int = _ROWS_PER_GROUP,
) -> Iterator[Callable[[list[Any]], None]]:
    """The rows wait on disk until every column's type is known. One of mixed types becomes text."""
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    kinds: list[Any] = [arrow.type_for_alias(types.get(name, "null")) for name in columns]
    rows: list[list[Any]] = []
    groups = count()

    def put_aside() -> None:
        for at, values in enumerate(group := list(zip(*rows, strict=True))):
            if columns[at] in types:
                continue
            try:
                found = (
                    arrow.schema([("", kind)]) for kind in (kinds[at], arrow.array(values).type)
                )
                kinds[at] = arrow.unify_schemas(list(found), promote_options="permissive")[0].type
            except (arrow.ArrowException, OverflowError, TypeError):
                kinds[at] = None
        pickle.dump(group, spool)
        next(groups)
        rows.clear()

    def add(row: list[Any]) -> None:
        if len(rows) == rows_per_group:
            put_aside()
        rows.append(row)

    with tempfile.TemporaryFile() as spool:
        yield add
        if rows:
            put_aside()
        spool.seek(0)
        mixed = [kind is None or "struct<>" in str(kind) for kind in kinds]
        schema = arrow.schema(
            (n, arrow.string() if m else k) for n, m, k in zip(columns, mixed, kinds, strict=True)
        )
        with parquet.ParquetWriter(path, schema) as writer:
            for _ in range(next(groups)):
                group = zip(pickle.load(spool), mixed, strict=True)
                arrays = [list(map(_as_text, values)) if m else list(values) for values, m in group]
                writer.write_table(arrow.table(arrays, schema=schema))


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
