"""The user's record of the private answers that have left this machine, from any folder.

An account holds the answers given with one invitation about one table. Both are known by their
content, so moving or renaming them changes nothing. A site is charged with every account that
has its invitation or its rows: a new invitation does not reset it, and nor does an edited table.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_data_path

from textkiln._support.storage import Format, write_json
from textkiln.errors import OutputError, require

FORMAT = Format("textkiln privacy ledger", 1)
_BY_CHANCE = 0.01  # Unrelated tables may have this share of rows in common, such as "Thanks".

Answers = Mapping[str, Mapping[str, Any]]  # by digest: what each one's cost follows from


class Ledger:
    def __init__(self, key: str, rows: Iterable[str] = ()) -> None:
        """`key` is the invitation's, and `rows` has a text that stands for each row."""
        self.folder = user_data_path("textkiln", appauthor=False) / "ledger"
        self._site, self._texts = hashlib.sha256("".join(key.split()).encode()).hexdigest(), rows
        self._overlaps: dict[Path, bool] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold it from the check of what is left until the answer is entered."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            raise OutputError(
                f"Cannot keep the privacy ledger in {self.folder} ({error.strerror}). Make that "
                "folder writable, or set XDG_DATA_HOME to one that is, and that lasts."
            ) from error
        try:
            yield
        finally:
            self._lock.release()

    def answers(self) -> Answers:
        found: dict[str, Any] = {}
        for path in sorted(self.folder.glob("[!.]*.json")):
            account = _read(path)
            if account["site"] == self._site or self._shares_rows(path):
                found |= account["answers"]
        return found

    def add(self, answers: Answers) -> None:
        name = hashlib.sha256(self._site.encode() + self._rows.tobytes()).hexdigest()[:32]
        path = self.folder / f"{name}.json"
        with self.locked():
            known = _read(path)["answers"] if path.exists() else {}
            if not known:
                FORMAT.save_arrays(path.with_suffix(".safetensors"), {"rows": self._rows}, {})
            if answers.keys() - known:
                account = {"site": self._site, "answers": {**answers, **known}}
                write_json(path, FORMAT.stamp(account), mode=0o600)

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self.folder / ".lock")

    @cached_property
    def _rows(self) -> np.ndarray:
        """Sorted hashes, which another order, case or spacing of the rows leaves as they are."""
        plain = (" ".join(text.casefold().split()).encode(errors="replace") for text in self._texts)
        hashes = b"".join(hashlib.sha256(text).digest()[:8] for text in plain)
        return np.unique(np.frombuffer(hashes, "<u8"))

    def _shares_rows(self, account: Path) -> bool:
        if account not in self._overlaps:
            theirs = FORMAT.load_arrays(account.with_suffix(".safetensors"))[0]["rows"]
            common = len(np.intersect1d(theirs, self._rows, assume_unique=True))
            self._overlaps[account] = common > _BY_CHANCE * min(len(theirs), len(self._rows))
        return self._overlaps[account]


def _read(path: Path) -> dict[str, Any]:
    account = FORMAT.read_json(path)
    whole = isinstance(account.get("site"), str) and isinstance(account.get("answers"), dict)
    require(whole, f"{path} is damaged, so what has been spent is unknown. Mend or remove it.")
    return account
