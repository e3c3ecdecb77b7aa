"""Texts, labels, classes and encoders, as Python users pass them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln._support.storage import native
from textkiln.data.cells import Cells
from textkiln.data.frames import frame_rows
from textkiln.data.tables.pools import limited
from textkiln.errors import InputError, require

Texts = Iterable[str | Sequence[str]]
Source = str | os.PathLike[str]
Classes = Iterable[Any] | Mapping[Any, str]

_ROWS = (tuple, list, np.ndarray)


def text_list(texts: Texts, pool: bool = False, columns: Sequence[str] = ()) -> list[str]:
    """Each is a string, or a row of several, such as a frame's `columns`.

    A `pool` of unlabelled texts has limits.
    """
    require(not isinstance(texts, str), "Pass a list of texts; for one text, [text].")
    texts = frame_rows(texts, columns)
    rows: Iterable[Any] = np.asarray(texts, object) if getattr(texts, "shape", ())[1:] else texts
    rows = limited(rows, "The pool", lambda text: len(str(text))) if pool else rows
    return [x if type(x) is str and x.isascii() else _text(x, n) for n, x in enumerate(rows)]


def _text(row: Any, number: int) -> str:
    row = row.cells if isinstance(row, Cells) else row
    if not isinstance(row, _ROWS) or not len(row):
        return _string(row, number)
    cells = ["" if _is_missing(cell) else _string(cell, number) for cell in row]
    return Cells(cells) if cells[1:] else cells[0]


def _string(text: Any, number: int) -> str:
    if not isinstance(text, str):
        raise InputError(f"Text {number} is of type {type(text).__name__}, not a string.")
    # Half of a surrogate pair, as JSON can deliver, would stop the tokenizer.
    return text.encode(errors="replace").decode()


def _is_missing(cell: Any) -> bool:
    """As frames mark an empty cell. pandas' own NA refuses to be compared."""
    return (
        cell is None
        or type(cell).__name__ == "NAType"
        or (isinstance(cell, float) and cell != cell)
    )


def rows_with_text(texts: list[str], labels: list[Any]) -> list[int]:
    """As in a table, a row with an empty text is neither learnt from nor scored."""
    require(len(texts) == len(labels), f"Got {len(texts)} texts but {len(labels)} labels.")
    rows = [row for row, text in enumerate(texts) if text.strip()]
    require(rows or not texts, "Every text is empty.")
    if empty := sorted(set(range(len(texts))) - set(rows)):
        log.warning("Left out %s with an empty text: %s.", count(len(empty), "row"), some(empty))
    return rows


def with_text(texts: list[str], labels: list[Any], **further: Any) -> dict[str, Any]:
    """By name, the texts, labels and `further` values of the rows that have a text."""
    rows, columns = rows_with_text(texts, labels), {"texts": texts, "labels": labels}
    for name, values in further.items():
        if values is not None:
            columns[name] = own = list(values)
            require(len(own) == len(texts), f"Got {len(texts)} texts but {len(own)} {name}.")
    return {name: [values[row] for row in rows] for name, values in columns.items()}


def read_labels(labels: Any, multi_label: bool) -> tuple[list[Any], list[Any]]:
    """Labels as Python users give them, and the columns' labels if that was as a matrix."""
    names = list(getattr(labels, "columns", ()))
    is_sparse = hasattr(labels, "toarray")
    labels = labels.toarray() if is_sparse else np.asarray(labels) if names else labels
    if not multi_label and getattr(labels, "shape", ())[1:] == (1,):
        labels = np.asarray(labels)[:, 0]
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in labels]
    listed = [isinstance(row, list | tuple | set | frozenset) for row in rows]
    if not multi_label:
        require(not any(listed), "Some texts have a list of labels. Pass `multi_label=True`.")
        return _checked(rows), []
    require(
        all(listed), 'With multi_label, give each text a list of labels, such as ["a", "b"] or [].'
    )
    rows, widths = [list(map(native, row)) for row in rows], set(map(len, rows))
    values = set(_checked([label for row in rows for label in row]))
    # Lists that all have one label are no matrix, even if that label is 0 or 1.
    if len(widths) == 1 and values <= {0, 1} and (min(widths) > 1 or hasattr(labels, "shape")):
        columns = _checked(list(map(native, names))) or list(range(min(widths)))
        return [sorted(compress(columns, row)) for row in rows], columns
    return [sorted(set(row)) for row in rows], []


def _checked(labels: list[Any]) -> list[Any]:
    require(
        all(isinstance(label, str) for label in labels)
        or all(isinstance(label, int | float) and label == label for label in labels),
        "Labels must be all strings or all numbers, with none missing.",
    )
    return labels


def described(classes: Classes) -> dict[Any, str]:
    """Each name with its description, which may be empty."""
    require(not isinstance(classes, str), "Pass the classes as a list of names, or a dict.")
    names = read_labels(list(classes), multi_label=False)[0]
    if not isinstance(classes, Mapping):
        return dict.fromkeys(names, "")
    descriptions = [text or "" for text in classes.values()]
    require(
        all(isinstance(d, str) for d in descriptions), "A class's description must be a string."
    )
    return dict(zip(names, descriptions, strict=True))


def encoder_names(model: Source | Sequence[Source] | None) -> tuple[str, ...] | None:
    sources = [model] if isinstance(model, str | os.PathLike) else model
    return tuple(os.fspath(source) for source in sources or () if source) or None
