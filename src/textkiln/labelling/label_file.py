"""The table of labels: the pool's columns, the label, and an id that says which version it is."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from textkiln.data.tables.columns import joined, named_column
from textkiln.data.tables.formats.delimited import Dialect
from textkiln.data.tables.guard import unguarded
from textkiln.data.tables.label_cells import LabelCells
from textkiln.data.tables.names import plain
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.reader import open_table
from textkiln.data.tables.table import BLANK, Table
from textkiln.data.tables.unanswered import NOTE
from textkiln.data.tables.writer import editor_for, writer_for
from textkiln.errors import InputError, require
from textkiln.labelling.garbling import is_garbled
from textkiln.labelling.store import Labels
from textkiln.tasks.base import Task

LABEL, ID, LABELLER = "label", "textkiln_id", "textkiln_labeller"
SEPARATOR = ";"
_ID = re.compile(r"r([0-9a-f]{16})-([0-9]{1,15})")  # The letter keeps it text in a spreadsheet.
_BACKUPS = 20


class Entry(NamedTuple):
    """A row as someone has saved it."""

    text: str
    labels: Labels | None
    key: str | None  # its text's id, and
    version: int | None  # that of its label, when textkiln wrote it


class Shown(NamedTuple):
    """A row as it should be."""

    cells: list[Any]  # the pool's
    labels: Labels | None
    version: int
    labellers: list[str]


class LabelFile:
    def __init__(
        self, path: Path, columns: list[str], text_at: list[int], task: Task, schema: Any
    ) -> None:
        """`columns` are the pool's, and then the label's and the id's. `schema` is the pool's."""
        self.path, self._task, self._schema = path, task, schema
        self._given, self.text_at = columns, text_at
        self.text_columns = [columns[at] for at in text_at]
        self.sheet: str | None = None  # in a workbook with several
        self.recoded = False  # whether it was last saved in a code page
        self.places: dict[str, list[list[Any]]] = {}  # the rows, by their texts' ids
        self._seen: Any = "never"
        self._ours = False  # whether the file is as this object wrote it

    @property
    def has_changed(self) -> bool:
        """By anyone else, or in a write that failed."""
        return self._look() != self._seen

    def read(self) -> list[Entry]:
        """`adopt` must follow."""
        self._seen, self._reading, self._ours = "never", self._look(), False
        self._columns, self._rows, labels = list(self._given), list[list[Any]](), []
        self._editor = writer_for(self.path, schema=self._schema)
        if self._reading and self._reading[0]:
            needed = (LABEL, *self.text_columns)
            with open_table(self.path, TableOptions(), needed, needed=needed) as table:
                labels = self._take(table, needed)
        *self._from_pool, self._label_at, self._id_at = map(self._column, _numbered(self._given))
        if self._task.several:
            self._column((plain(NOTE), 0), NOTE)
        text_at = [self._from_pool[at] for at in self.text_at]
        ids = (_ID.fullmatch(row[self._id_at].strip()) for row in self._rows)
        return [
            Entry(joined(row, text_at), own, found and found[1], found and int(found[2]))
            for row, own, found in zip(self._rows, labels, ids, strict=True)
        ]

    def adopt(self, keys: Sequence[str | None]) -> None:
        """Which text each row that was read stands for. The file's edits are stored by now."""
        self.places, self._seen = {}, self._reading
        for key, row in zip(keys, self._rows, strict=True):
            if key:
                self.places.setdefault(key, []).append(row)

    def show(self, rows: Mapping[str, Shown], backups: Path) -> None:
        """Change these rows, and add those that are missing."""
        seen, self._seen, count = self._seen, "never", len(self._rows)
        changed = not (seen and seen[0])
        if any(own.labellers for own in rows.values()) and LABELLER not in self._columns:
            self._column((plain(LABELLER), 0), LABELLER)
            changed = True
        for key, own in rows.items():
            if key not in self.places:
                self._rows.append(self._new_row(key, own))
                self.places[key] = self._rows[-1:]
            elif self._is_only_an_undone_answer(key, own, count):
                del self._rows[-1], self.places[key]
                changed = True
            else:
                changed |= sum(self._mend(row, key, own) for row in self.places[key]) > 0
        if changed or self._rows[count:]:
            if seen and not self._ours:
                self._back_up(backups)
            self._write(None if changed or not self._ours else self._rows[count:])
            seen, self._ours = self._look(), True
        self._seen = seen

    def _take(self, table: Table, needed: Iterable[str]) -> list[Labels | None]:
        for name in needed:
            require(
                (plain(name), 0) in _numbered(table.columns),
                f"{self.path} has no column {name!r}, so it holds no labels of this pool. "
                "Choose another `out=`.",
            )
        at, read = named_column(table, LABEL, "out"), list(table.rows())
        self._editor, self.sheet = editor_for(self.path, table, read), table.sheet
        self._columns, self._rows = list(table.columns), [list(cells) for _, cells in read]
        layout = table.layout
        self.recoded = isinstance(layout, Dialect) and "utf" not in layout.file.encoding
        return [self._parse(cells[at], table.place(number)) for number, cells in read]

    def _column(self, wanted: tuple[str, int], name: str | None = None) -> int:
        """Its place. One that is missing is added at the end."""
        if wanted not in _numbered(self._columns):
            self._columns.append(name or self._given[_numbered(self._given).index(wanted)])
            for row in self._rows:
                row.append(BLANK)
        return _numbered(self._columns).index(wanted)

    def _new_row(self, key: str, own: Shown) -> list[Any]:
        row: list[Any] = [BLANK] * len(self._columns)
        for at, cell in zip(self._from_pool, own.cells, strict=True):
            row[at] = cell
        self._mend(row, key, own)
        return row

    def _mend(self, row: list[Any], key: str, own: Shown) -> bool:
        """Says whether anything changed."""
        before = list(row)
        for at, cell in zip(self._from_pool, own.cells, strict=True):
            if is_garbled(cell, row[at], self.recoded):
                row[at] = cell
        if self._parse(row[self._label_at], "") != own.labels or row[self._label_at] is BLANK:
            row[self._label_at] = self._cell(own.labels)
        row[self._id_at] = f"r{key}-{own.version}"
        if LABELLER in self._columns:
            row[self._columns.index(LABELLER)] = ", ".join(own.labellers)
        return row != before

    def _is_only_an_undone_answer(self, key: str, own: Shown, count: int) -> bool:
        """Its row goes too, if it is the last and holds nothing of anyone's."""
        row, *others = self.places[key]
        if own.labels is not None or others or row is not self._rows[-1] or not self._ours:
            return False
        blanked = list(row)
        self._mend(blanked, key, own)
        had_label = bool(row[self._label_at].strip())
        return had_label and len(self._rows) == count and blanked == self._new_row(key, own)

    def _parse(self, cell: str, place: str) -> Labels | None:
        several = self._task.several
        if not isinstance(said := LabelCells(SEPARATOR if several else None)(cell, place), list):
            return None
        advice = "Keep one, or add `multi_label=True`."
        require(several or not said[1:], f"{place} has {len(said)} labels. {advice}")
        return tuple(said) if said or several else None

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

    def _back_up(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        shutil.copy(self.path, folder / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}{self.path.suffix}")
        for old in sorted(folder.iterdir())[:-_BACKUPS]:
            old.unlink()

    def _write(self, added: list[list[Any]] | None) -> None:
        """Writing it all again would slow every answer as the file grows."""
        if not (lines := added and self._editor.lines(self._columns, added)):
            self._editor.write(self._columns, self._rows)
            return
        with self.path.open("ab", buffering=0) as file:
            size, left = file.tell(), lines.encode()
            try:
                while left:
                    left = left[file.write(left) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def _look(self) -> tuple[int, int, int] | None:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_size, found.st_mtime_ns, found.st_ino)


def _numbered(columns: list[str]) -> list[tuple[str, int]]:
    """Tells columns of one name apart."""
    names = [plain(unguarded(column)) for column in columns]
    return [(name, names[:at].count(name)) for at, name in enumerate(names)]
