"""Every answer that was ever given, in SQLite. Nothing in it is changed or deleted."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from textkiln.errors import InputError

Labels = tuple[str, ...]  # one, unless a row may have several
Kind = Literal[
    "answer",  # one labeller's
    "skip",
    "unskip",
    "review",  # a decision on the page, which overrules the answers before it
    "edit",  # the same from the table, made to the version `of`; no labels takes them back
    "conflict",  # an edit that was not taken, since the row had changed after the version `of`
    "undo",  # of the event `of`
    "rename",  # of a class: `labels` are its old name and its new one
]

_SCHEMA = """CREATE TABLE IF NOT EXISTS events (
    kind TEXT NOT NULL, row TEXT NOT NULL, labels TEXT, labeller TEXT NOT NULL, of INTEGER,
    text TEXT, time TEXT NOT NULL, number INTEGER PRIMARY KEY
)"""


class Event(NamedTuple):
    kind: Kind
    row: str  # its text's id
    labels: Labels | None = None
    labeller: str = ""
    of: int | None = None
    text: tuple[str, ...] | None = None  # the row's text columns, in its first event
    time: str = ""
    number: int = 0


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch(0o600)
        # Its owner's lock keeps threads apart.
        self._database = sqlite3.connect(path, check_same_thread=False)
        self.close = self._database.close

    def events(self) -> list[Event]:
        with self._transaction() as database:
            database.execute(_SCHEMA)
            found = map(Event._make, database.execute("SELECT * FROM events ORDER BY number"))
            return [own._replace(labels=_read(own.labels), text=_read(own.text)) for own in found]

    def add(self, events: Sequence[Event]) -> None:
        """All of them are on disk when this returns, or none."""
        rows = (
            (*own[:2], _json(own.labels), *own[3:5], _json(own.text), *own[6:]) for own in events
        )
        with self._transaction() as database:
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot use {self._path} ({error}).") from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self._path} is damaged ({error}). Put back a copy, or move it away to go on "
                "from the labels in the table."
            ) from error


def _json(values: Sequence[str] | None) -> str | None:
    return None if values is None else json.dumps(values, ensure_ascii=False)


def _read(stored: object) -> tuple[str, ...] | None:
    return None if stored is None else tuple(json.loads(str(stored)))
