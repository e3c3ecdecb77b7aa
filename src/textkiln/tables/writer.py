"""Write rows as CSV, TSV or JSON Lines."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from textkiln.errors import require
from textkiln.storage import atomic_path

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


@contextmanager
def table_writer(
    path: Path | None, columns: Sequence[str], between: str | None = None
) -> Iterator[Callable[[Sequence[Any]], object]]:
    """Yield a function that writes one row, to standard output if there is no path.

    Where a format has no lists, `between` joins their items.
    """
    suffix = path.suffix.lower() if path else ".csv"
    with ExitStack() as stack:
        stream = sys.stdout
        if path is not None:
            require(not path.is_dir(), f"{path} is a folder. Give --out a file name.")
            require(
                suffix not in (".xlsx", ".xls", ".ods", ".parquet", ".json"),
                f"Cannot write {suffix} files. End --out in .csv, .tsv or .jsonl.",
            )
            draft = stack.enter_context(atomic_path(path))
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        if suffix in (".jsonl", ".ndjson"):
            require(len(set(columns)) == len(columns), "Two columns have one name. Rename one.")
            yield lambda row: print(
                json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False), file=stream
            )
            return
        separator = "\t" if suffix == ".tsv" else ","
        plain = csv.writer(stream, delimiter=separator, lineterminator="\n")
        # Before Python 3.13, csv leaves a carriage return unquoted unless lines end in one.
        quoted = csv.writer(stream, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)

        def write(row: Sequence[Any]) -> None:
            flat = (str(between).join(map(str, c)) if isinstance(c, list) else c for c in row)
            cells = [as_text(cell) if isinstance(cell, str) else cell for cell in flat]
            has_return = any(isinstance(cell, str) and "\r" in cell for cell in cells)
            (quoted if has_return else plain).writerow(cells)

        write(columns)
        yield write


def as_text(cell: str) -> str:
    """Mark what a spreadsheet would run as a formula. A signed number is not one."""
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
