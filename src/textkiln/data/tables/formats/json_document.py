"""The JSON documents that pandas and annotation tools write, which are read whole."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from textkiln.data.tables.formats import label_studio
from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.json_lines import ADVICE, Record, decode, is_json, table_of
from textkiln.data.tables.names import TEXT_NAMES, plain
from textkiln.data.tables.table import Table
from textkiln.errors import InputError, require

MAX_DOCUMENT_CHARACTERS = 100_000_000
# Under these, Jira, Elasticsearch, the Hub and others keep a row's own fields.
_WRAPPERS = ("fields", "_source", "row", "attributes", "node")
_DEEPEST = 3


def read(source: Source) -> Table | None:
    if not is_json(source):
        return None
    file = source.text
    content = file.start(MAX_DOCUMENT_CHARACTERS + 2)
    limit = f"the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON document"
    require(len(content) <= MAX_DOCUMENT_CHARACTERS, f"{file.name} is over {limit}. {ADVICE}")
    try:
        records = _records(document := decode(content))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.name}, line {error.lineno} is not JSON ({error.msg}). {ADVICE}"
        ) from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"Cannot tell the rows of {file.name} for certain. {ADVICE}") from error
    one_line = len(records) == 1 and records[0] is document
    kind = "JSON Lines" if one_line else "JSON"
    return table_of(file.name, lambda: enumerate(records, start=1), "record", kind)


def _records(document: Any) -> list[Record]:
    """A layout that is not known raises KeyError, TypeError or AttributeError."""
    if isinstance(document, list):
        if all(isinstance(item, str) for item in document):
            return [{"text": text} for text in document]
        return label_studio.records(document) or [_unwrapped(item) for item in document]
    values = list(document.values())
    if "columns" in document and document.keys() <= {"columns", "index", "data"}:
        return _zipped(document["columns"], document["data"])
    # Texts listed under each label have this shape too, so a column must name the texts.
    if _all(list, values) and _likeness_to_columns(document)[1] and not _all(dict, values[0]):
        return _zipped(list(document), _columns_as_rows(values))
    lists = list(_lists_of_records(document))
    lists = lists if len(lists) < 2 else [own for own in lists if _has_texts(own[0])]
    is_record = any(isinstance(document.get(key), str) for key in ("text", "body", "message"))
    if len(lists) == 1 and (not is_record or (lists[0][1:] and _has_texts(lists[0][0]))):
        return _records(lists[0])
    if is_record:
        return [document]
    if _all(list, values) or (lists and not _all(dict, values)):
        raise TypeError
    if not _all(dict, values):
        return [document]
    # pandas writes columns of rows, or rows of columns. Only the names can say which.
    inner = list(dict.fromkeys(key for value in values for key in value))
    outside, inside = (_likeness_to_columns(keys) for keys in (document, inner))
    if outside == inside:
        raise TypeError
    by_column = [{column: cells.get(row) for column, cells in document.items()} for row in inner]
    return by_column if outside > inside else values


def _lists_of_records(document: Record, depth: int = 1) -> Iterator[list[Record]]:
    for value in document.values():
        if isinstance(value, list) and _all(dict, value):
            yield value
        elif isinstance(value, dict) and depth < _DEEPEST:
            yield from _lists_of_records(value, depth + 1)


def _has_texts(record: Record) -> bool:
    return _likeness_to_columns(_unwrapped(record))[1]


def _unwrapped(record: Record) -> Record:
    key = next((key for key in _WRAPPERS if isinstance(record.get(key), dict)), None)
    is_bare = key and not _likeness_to_columns(record)[1]
    return (
        {k: v for k, v in record.items() if k != key} | record[key] if key and is_bare else record
    )


def _all(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _likeness_to_columns(keys: Iterable[str]) -> tuple[bool, bool]:
    return not all(map(str.isdigit, keys)), any(plain(key) in TEXT_NAMES for key in keys)


def _columns_as_rows(columns: list[list[Any]]) -> Iterable[Any]:
    if len(set(map(len, columns))) > 1:
        raise TypeError
    return zip(*columns, strict=True)


def _zipped(columns: list[Any], rows: Iterable[Any]) -> list[Record]:
    names, rows = list(map(str, columns)), list(rows)
    if len(set(names)) < len(names) or any(len(row) != len(names) for row in rows):
        raise TypeError
    return [dict(zip(names, row, strict=True)) for row in rows]
