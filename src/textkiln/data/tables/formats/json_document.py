"""The JSON documents that pandas and annotation tools write, which are read whole."""

import json
from collections.abc import Iterable
from typing import Any

from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.json_lines import ADVICE, Record, decode, is_json, table_of
from textkiln.data.tables.names import TEXT_NAMES, plain
from textkiln.data.tables.table import Table
from textkiln.errors import InputError, require

MAX_DOCUMENT_CHARACTERS = 100_000_000
_WRAPPERS = ("data", "rows", "records", "items", "examples", "results")


def read(source: Source) -> Table | None:
    if not is_json(source):
        return None
    file = source.text
    content = file.start(MAX_DOCUMENT_CHARACTERS + 2)
    limit = f"the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON document"
    require(len(content) <= MAX_DOCUMENT_CHARACTERS, f"{file.name} is over {limit}. {ADVICE}")
    try:
        records = _records(document := decode(content), file.name)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.name}, line {error.lineno} is not JSON ({error.msg}). {ADVICE}"
        ) from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"Cannot tell the rows of {file.name} for certain. {ADVICE}") from error
    one_line = len(records) == 1 and records[0] is document
    kind = "JSON Lines" if one_line else "JSON"
    return table_of(file.name, lambda: enumerate(records, start=1), "record", kind)


def _records(document: Any, name: str) -> list[Record]:
    """A layout that is not known raises KeyError, TypeError or AttributeError."""
    if isinstance(document, list):
        if all(isinstance(item, str) for item in document):
            return [{"text": text} for text in document]
        controls = dict.fromkeys(
            r["from_name"]
            for task in filter(_is_task, document)
            for results in _results(task)
            for r in results
        )
        return [
            _from_label_studio(item, name, controls) if _is_task(item) else dict(item.items())
            for item in document
        ]
    values = list(document.values())
    if "columns" in document and document.keys() <= {"columns", "index", "data"}:
        return _zipped(document["columns"], document["data"])
    if any(isinstance(document.get(key), str) for key in ("text", "message", "body")):
        return [document]
    for key, value in document.items():
        if (key in _WRAPPERS or len(values) == 1) and _all(list, [value]) and _all(dict, value):
            return _records(value, name)
    if _all(list, values):
        # Texts listed under each label have this shape too, so a column must name the texts.
        if not _likeness_to_columns(document)[1]:
            raise TypeError
        return _zipped(list(document), _columns_as_rows(values))
    if not _all(dict, values):
        return [document]
    # pandas writes columns of rows, or rows of columns. Only the names can say which.
    inner = list(dict.fromkeys(key for value in values for key in value))
    outside, inside = (_likeness_to_columns(keys) for keys in (document, inner))
    if outside == inside:
        raise TypeError
    by_column = [{column: cells.get(row) for column, cells in document.items()} for row in inner]
    return by_column if outside > inside else values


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


def _is_task(item: Any) -> bool:
    return isinstance(item.get("data"), dict) and isinstance(item.get("annotations"), list)


def _results(task: Record) -> list[list[Record]]:
    """The choices of each annotation that was submitted."""
    submitted = (done for done in task["annotations"] if not done.get("was_cancelled"))
    return [[r for r in done["result"] if r["type"] == "choices"] for done in submitted]


def _from_label_studio(task: Record, name: str, controls: Iterable[str]) -> Record:
    """The task's data, and a column for each set of choices. To tick nothing is an answer too."""
    nothing: Record = {control: [] for control in controls if control not in task["data"]}
    answers = [
        nothing | {r["from_name"]: sorted(r["value"]["choices"]) for r in results}
        for results in _results(task)
    ]
    require(
        all(answer == answers[0] for answer in answers),
        f"The annotations of task {task.get('id')} in {name} disagree. Keep one, and export again.",
    )
    return task["data"] | (answers[0] if answers else {})
