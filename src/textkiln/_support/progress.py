"""The one progress display. It shows only inside `reporting`, so library calls stay quiet."""

import logging
import re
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
# C0 but the newline, DEL, C1, the separators of lines, what sets the direction of writing, and the
# surrogates that stand for a file name's undecodable bytes.
CONTROLS = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a live bar swaps the stream to keep messages above itself.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def printable(text: str, lines: bool = False) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal.

    With `lines` the text's newlines are meant as such.
    """
    text = CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return text if lines else text.replace("\n", "\\n")


def _escape(record: logging.LogRecord) -> bool:
    """On the logger, so that it holds for every handler: a Python user's, and logging's own."""
    lines = bool(record.args) and "\n" in record.msg
    record.msg, record.args = printable(record.getMessage(), lines), ()
    return True


log.addFilter(_escape)


@contextmanager
def reporting(enabled: bool = True) -> Iterator[None]:
    """Show messages and progress on standard error."""
    if not enabled or _reporting.get():
        yield
        return
    handler = _StandardError()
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
        task = bar.add_task(printable(title), total=total, completed=int(done), note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=printable(note))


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
