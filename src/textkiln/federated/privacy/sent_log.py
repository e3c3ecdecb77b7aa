"""The log of what a site has sent, a JSON line a message, over all its joins."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class SentLog:
    path: Path

    def __post_init__(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n"):
            self._append("")  # A full disk cut the line short. The next must not run on from it.

    def add(self, entry: dict[str, Any]) -> None:
        stamped = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}
        self._append(json.dumps(stamped, ensure_ascii=False))

    def entries(self) -> tuple[list[dict[str, Any]], list[int]]:
        """Those that can be read, and the numbers of the lines that cannot."""
        entries, damaged = [], []
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                entries += [dict(json.loads(line))] if line.strip() else []
            except (ValueError, TypeError):
                damaged.append(number)
        return entries, damaged

    def _append(self, line: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(line, file=file, flush=True)
            os.fsync(file.fileno())
