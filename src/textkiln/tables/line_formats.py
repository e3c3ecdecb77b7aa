"""Formats with one record a line: JSON Lines, fastText and plain text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from textkiln.errors import InputError
from textkiln.tables.table import Row, Table
from textkiln.tables.text_file import TextFile

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_plain(file: TextFile) -> Table:
    return Table(file.name, ["text"], lambda: ((n, [line]) for n, line in _numbered(file)))


def read_fasttext(file: TextFile) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in _numbered(file):
            labels = FASTTEXT_LABEL.findall(line)
            cell = json.dumps(labels, ensure_ascii=False) if labels[1:] else "".join(labels)
            yield number, [FASTTEXT_LABEL.sub("", line).strip(), cell]

    return Table(file.name, ["text", "label"], rows)


def read_json_lines(file: TextFile) -> Table:
    columns = list(dict.fromkeys(key for _, record in _records(file) for key in record))

    def rows() -> Iterator[Row]:
        for number, record in _records(file):
            yield number, [_cell(record.get(column)) for column in columns]

    return Table(file.name, [_cell(column) for column in columns], rows)


def _numbered(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            yield number, line.rstrip("\r\n")


class _Decimal(float):
    """A number that remembers how it was typed, since 1.10 and 1.1 are different labels."""

    def __init__(self, typed: str) -> None:
        self.typed = typed


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder(parse_float=_Decimal).decode
    for number, line in _numbered(file):
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{file.name}, line {number} is not a JSON object. JSON Lines has one whole "
                'object on each line, such as {"text": "...", "label": "..."}.'
            )
        yield number, record


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, _Decimal):
        return value.typed
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Half an emoji, escaped by a program that cut a text short, cannot be encoded again.
    return _LONE_SURROGATE.sub("\ufffd", text)
