"""A line for each request, which never holds a text, and never holds up an answer."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPMethod
from queue import Full, Queue
from typing import Any

from textkiln._support.progress import printable
from textkiln.serving.metrics import Metrics

_MOST_LINES_WAITING = 10_000
_SECONDS_TO_CLOSE = 1
_STANDARD_ERROR = 2


class Journal:
    """Writes from a thread of its own, and drops lines while nothing reads them."""

    def __init__(self) -> None:
        self._lines = Queue[str](_MOST_LINES_WAITING)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def __call__(self, line: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        with suppress(Full):
            self._lines.put_nowait(f"{now} {printable(line)}\n")

    def close(self) -> None:
        with suppress(Full):
            self._lines.put("", timeout=_SECONDS_TO_CLOSE)
        self._writer.join(_SECONDS_TO_CLOSE)

    def _write(self) -> None:
        while line := self._lines.get():
            with suppress(OSError):  # Stuck in sys.stderr, this would keep its lock at the exit.
                os.write(_STANDARD_ERROR, line.encode())


class Observed:
    """Counts and logs each request. A handler adds to the line through `request.state`."""

    def __init__(
        self, app: Any, metrics: Metrics, tell: Callable[[str], None], routes: Collection[str]
    ) -> None:
        self._app, self._metrics, self._tell, self._routes = app, metrics, tell, routes

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def noting(message: Any) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            # Any other path or method is the client's own text.
            route = scope["path"] if scope["path"] in self._routes else "other"
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            self._metrics.count_request(route, status, seconds := time.perf_counter() - started)
            facts = {"method": method, "route": route, "status": status}
            facts |= {"ms": f"{1000 * seconds:.1f}", **scope.get("state", {})}
            self._tell(" ".join(f"{name}={value}" for name, value in facts.items()))
