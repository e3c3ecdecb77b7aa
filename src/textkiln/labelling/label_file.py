"""The table of labels: the pool's columns and one more. A change is on disk when its call ends."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.tables.columns import joined, named_column
from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.label_lists import only_label, split_labels
from textkiln.data.tables.labelled import as_seen
from textkiln.data.tables.names import plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import BLANK
from textkiln.data.tables.unanswered import NOTE
from textkiln.data.tables.writer import editor_for, writer_for
from textkiln.errors import InputError, require
from textkiln.labelling.pool import text_id
from textkiln.tasks.base import Task

LABEL = "label"
SEPARATOR = ";"

Labels = tuple[str, ...]  # one, unless a row may have several


class LabelFile:
    def __init__(
        self,
        path: Path,
        columns: list[str],
        text_at: list[int],
        task: Task,
        backups: Path,
        schema: Any,
    ) -> None:
        """`columns` are the pool's, and then the label's. `schema` is the pool's."""
        self.path, self._task = path, task
        self._given, self.text_columns = columns, [columns[at] for at in text_at]
        self._backup = backups / f"previous{path.suffix}"
        self._editor = writer_for(path, schema=schema)
        self.sheet: str | None = None  # in a workbook with several
        self._stamp: Any = "unread"
        self._ours = False  # whether the file is as this object wrote it
        self.texts: dict[str, str] = {}
        self.labels: dict[str, Labels] = {}  # in the file's order; a blank row has none

    def refresh(self, classes: Iterable[str]) -> bool:
        """Read the file if anyone else has changed it, as from a spreadsheet. Says if they had."""
        if (stamp := self._look()) == self._stamp:
            return False
        require(stamp or not self.texts, f"{self.path} is gone. Put it back, or start again.")
        columns, rows, labels = self._read() if stamp and stamp[0] else (self._given, [], [])
        if self._task.several and NOTE not in columns:
            columns, rows = [*columns, NOTE], [[*row, BLANK] for row in rows]
        self._columns, self._rows, self._stamp, self._ours = columns, rows, stamp, False
        self._from_pool = [_numbered(columns).index(name) for name in _numbered(self._given)]
        spelling = _spellings(classes, (name for own in labels for name in own or ()))
        self._places: dict[str, list[list[Any]]] = {}
        self.texts, self.labels = {}, {}
        text_at = [self._from_pool[self._given.index(name)] for name in self.text_columns]
        for row, own in zip(rows, labels, strict=True):
            if (text := joined(row, text_at)).strip():
                self._places.setdefault(key := text_id(text), []).append(row)
                self.texts.setdefault(key, text)
                if own is not None:
                    self.labels[key] = tuple(sorted({spelling[name] for name in own}))
                    if any(spelling[name] != name for name in own):
                        row[self._from_pool[-1]] = self._cell(self.labels[key])
        return True

    def add(self, rows: Mapping[str, tuple[str, list[Any], Labels | None]]) -> None:
        """By id: the text, the pool's cells, and the labels if there are any yet."""
        new = {key: self._row(cells, labels) for key, (_, cells, labels) in rows.items()}
        if self._ours and (lines := self._editor.lines(self._columns, new.values())):
            self._append(lines)
        else:
            self._write([*self._rows, *new.values()])
        self._rows += new.values()
        for key, (text, _, labels) in rows.items():
            self._places[key], self.texts[key] = [new[key]], text
            if labels is not None:
                self.labels[key] = labels

    def change(self, changes: Mapping[str, Labels | None]) -> None:
        """Of rows that are there. None leaves a row blank."""
        cells = {id(row): self._cell(own) for k, own in changes.items() for row in self._places[k]}
        at = self._from_pool[-1]
        self._write([*r[:at], cells.get(id(r), r[at]), *r[at + 1 :]] for r in self._rows)
        for key, own in changes.items():
            for row in self._places[key]:
                row[at] = cells[id(row)]
            if own is None:
                self.labels.pop(key, None)
            else:
                self.labels[key] = own

    def withdraw(self, key: str, cells: list[Any]) -> None:
        """Take a label back. Its row goes too, unless it holds more than the pool's `cells`."""
        row, *others = self._places[key]
        if others or row is not self._rows[-1] or row != self._row(cells, self.labels.get(key)):
            self.change({key: None})
            return
        self._write(self._rows[:-1])
        del self._rows[-1], self._places[key], self.texts[key]
        self.labels.pop(key, None)

    def _read(self) -> tuple[list[str], list[list[Any]], list[Labels | None]]:
        needed = (LABEL, *self.text_columns)
        with open_table(self.path, TableOptions(), needed, needed=needed) as table:
            found = _numbered(table.columns)
            for name in needed:
                require(
                    (plain(name), 0) in found,
                    f"{self.path} has no column {name!r}, so it holds no labels of this pool. "
                    "Choose another `out=`.",
                )
            at, given = named_column(table, LABEL, "out"), _numbered(self._given)
            lacking = [
                name for name, key in zip(self._given, given, strict=True) if key not in found
            ]
            read = list(table.rows())
            labels = [self._parse(cells[at], table.place(number)) for number, cells in read]
            rows = [cells + [BLANK] * len(lacking) for _, cells in read]
            self._editor, self.sheet = editor_for(self.path, table, read), table.sheet
            return table.columns + lacking, rows, labels

    def _parse(self, cell: str, place: str) -> Labels | None:
        if not cell.strip():
            return None
        if self._task.several:
            return tuple(split_labels([cell], SEPARATOR)[0])
        return (label,) if (label := only_label(cell, place).strip()) else None

    def _cell(self, labels: Labels | None) -> str:
        """Plain if that reads back the same, and a JSON list if not."""
        if labels is None:
            return ""
        simple = SEPARATOR.join(labels)
        try:
            fits = self._parse(simple, "") == labels
        except InputError:
            fits = False
        return simple if fits else json.dumps(labels, ensure_ascii=False)

    def _row(self, cells: list[Any], labels: Labels | None) -> list[Any]:
        row: list[Any] = [BLANK] * len(self._columns)
        for at, cell in zip(self._from_pool, [*cells, self._cell(labels)], strict=True):
            row[at] = cell
        return row

    def _write(self, rows: Iterable[list[Any]]) -> None:
        if not self._ours and self._stamp:
            shutil.copy(self.path, self._backup)
        self._editor.write(self._columns, rows)
        self._stamp, self._ours = self._look(), True

    def _append(self, lines: str) -> None:
        """Writing it all again would slow every answer as the file grows."""
        with self.path.open("ab", buffering=0) as file:
            size, left = file.tell(), lines.encode()
            try:
                while left:
                    left = left[file.write(left) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
            finally:
                self._stamp = self._look()

    def _look(self) -> tuple[int, int, int] | None:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_size, found.st_mtime_ns, found.st_ino)


def _numbered(columns: list[str]) -> list[tuple[str, int]]:
    """Tells columns of one name apart."""
    names = [plain(unguarded(column)) for column in columns]
    return [(name, names[:at].count(name)) for at, name in enumerate(names)]


def _spellings(classes: Iterable[str], typed: Iterable[str]) -> dict[str, str]:
    """Each label as its class is spelt, or else as it is most often typed."""
    classes, counts = dict.fromkeys(classes), Counter(typed)
    usual = {as_seen(name): name for name in [*classes, *dict(counts.most_common())][::-1]}
    found = {name: name if name in classes else usual[as_seen(name)] for name in counts}
    if changed := [f"{name!r} as {own!r}" for name, own in found.items() if name != own]:
        log.warning("Reading the label %s.", some(changed))
    if classes and (new := [repr(n) for n in dict.fromkeys(found.values()) if n not in classes]):
        log.info("Labels that are not among the listed classes: %s.", some(new))
    return found
