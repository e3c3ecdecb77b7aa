"""JSON Lines, and how any JSON's records become a table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from textkiln.data.tables.formats.base import Cells, LineWriter, Source
from textkiln.data.tables.table import Row, Table, Typed
from textkiln.data.tables.text_file import MAX_LINE_CHARACTERS, TextFile
from textkiln.data.tables.values import TypedNumber, json_text, value_of
from textkiln.errors import InputError, require

ADVICE = 'Save it as JSON Lines, one object a line, such as {"text": "...", "label": "..."}.'
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"[^\n]*",\s*"')
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")

Record = dict[str, Any]


def _integer(typed: str) -> int | float:
    """Python refuses to convert thousands of digits."""
    return int(typed) if len(typed) < 600 else TypedNumber(typed)


# pandas writes a missing value as NaN.
decode = json.JSONDecoder(
    parse_int=_integer,
    parse_float=TypedNumber,
    parse_constant=lambda c: None if c == "NaN" else float(c),
).decode


def read(source: Source) -> Table | None:
    if not is_json(source):
        return None
    first, _, rest = source.text.start(MAX_LINE_CHARACTERS).strip().partition("\n")
    is_object = first.startswith("{") and first.rstrip().endswith("}")
    if not (is_object and rest and rest.lstrip()[:1] not in ",}"):
        return None
    return table_of(source.name, lambda: _lines(source.text), "line", JsonLinesWriter.format)


class JsonLinesWriter(LineWriter):
    format, has_header, repeats_names = "JSON Lines", False, False

    def line(self, columns: Sequence[str], row: Cells) -> str:
        return json_text(dict(zip(columns, map(value_of, row), strict=True))) + "\n"


def is_json(source: Source) -> bool:
    named = source.suffix in (".jsonl", ".ndjson", ".json")
    return bool(source.start and (named or _STARTS_AS_JSON.match(source.start)))


def table_of(
    name: str, records: Callable[[], Iterable[tuple[int, Record]]], unit: str, kind: str
) -> Table:
    columns = list(dict.fromkeys(key for _, record in records() for key in record))
    require(columns, f"{name} is empty.")

    def rows() -> Iterator[Row]:
        for number, record in records():
            try:
                yield number, [_cell(record.get(column)) for column in columns]
            except InputError as error:
                raise InputError(f"{name}, {unit} {number}: {error}") from error

    return Table(name, list(map(_cell, columns)), rows, unit, has_records=True, format=kind)


def _lines(file: TextFile) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                record = None
            require(
                isinstance(record, dict),
                f"{file.name}, line {number} is not a JSON object. {ADVICE}",
            )
            yield number, record


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # Half an emoji, escaped by a program that cut a text short, cannot be encoded again.
        return _LONE_SURROGATE.sub("\ufffd", value)
    if type(value) is float:  # Infinity
        return Typed(json.dumps(value), value)
    text = "" if value is None else _cell(json_text(value, depth=1))
    return Typed(text, decode(text) if "\ufffd" in text else value)
