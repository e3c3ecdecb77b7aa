"""The one progress display. It shows only inside `reporting`, so library calls stay quiet."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Protocol

log = logging.getLogger("textkiln")

_reporting = ContextVar("reporting", default=False)
_SECONDS_BETWEEN_LOG_LINES = 15


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.getMessage())


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live bar swaps the stream to keep messages above itself.
        print(self.format(record), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return "".join(
        c if c == "\n" or not (c < " " or "\x7f" <= c < "\xa0") else repr(c)[1:-1] for c in text
    )


@contextmanager
def reporting(enabled: bool = True) -> Iterator[None]:
    """Show messages and progress on standard error."""
    if not enabled or _reporting.get():
        yield
        return
    handler = _StandardError()
    handler.setFormatter(_Formatter())
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    token = _reporting.set(True)
    try:
        yield
    finally:
        _reporting.reset(token)
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def progress(title: str | None, total: float | None, done: float = 0) -> Iterator[Advance]:
    """A bar with time left on a terminal, and an occasional line in a log. No title, no display."""
    if title is None or not _reporting.get():
        yield lambda amount=1, note="": None
    elif sys.stderr.isatty():
        with _bar(title, total, done) as advance:
            yield advance
    else:
        yield _LogLines(title, total, done)


@contextmanager
def _bar(title: str, total: float | None, done: float) -> Iterator[Advance]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=24),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        rich.TextColumn("{task.fields[note]}", markup=False),
    )
    with rich.Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task(title, total=total, completed=int(done), note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)


class _LogLines:
    def __init__(self, title: str, total: float | None, done: float) -> None:
        self._title, self._total = title, total
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()

    def __call__(self, amount: float = 1, note: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if now - self._last_line < _SECONDS_BETWEEN_LOG_LINES:
            return
        self._last_line = now
        parts = []
        if self._total and (gained := self._done - self._done_at_start):
            left = (self._total - self._done) * (now - self._started) / gained
            parts = [f"{self._done / self._total:.0%}", f"{timedelta(seconds=round(left))} left"]
        log.info("%s: %s", self._title, ", ".join(filter(None, [*parts, note])) or "still running")
