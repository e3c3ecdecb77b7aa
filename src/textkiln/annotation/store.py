"""One output file's manifest and shards on disk.

Several processes may work on it at once without locks: each writes the same bytes, atomically.
"""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from textkiln._support.atomic import atomic_path, write_bytes
from textkiln._support.progress import log
from textkiln._support.storage import Format, file_checksum, write_json
from textkiln.annotation.formats import OutputFormat
from textkiln.annotation.summary import Tally
from textkiln.errors import require

FORMAT = Format("textkiln annotation run", 2)
STATE_FOLDER = ".textkiln"
_MANIFEST = "manifest.json"


class Store:
    """`identity` holds everything that decides the output, and names every file of this run."""

    def __init__(self, output: Path, source: Path, identity: dict[str, Any], shards: int) -> None:
        self.output, self.shards = output, shards
        place = os.path.relpath(source.resolve(), output.parent.resolve())
        self._manifest = {"source": place, "shards": shards, **identity}
        self._folder = output.parent / STATE_FOLDER / output.name
        self._key, self._first_key = _key(identity | {"format_version": 2}), _key(identity)
        self._done, self._noted = self._folder / f"{self._key}.done", False

    def check(self) -> None:
        """Refuse to replace a file that is not this input's earlier annotation, unchanged."""
        path = self._folder / _MANIFEST
        earlier = FORMAT.read_json(path) if path.exists() else {}
        self._noted = earlier == FORMAT.stamp(self._manifest)
        if not self.output.exists():
            return
        require(
            earlier,
            f"{self.output} exists and was not written by annotate. Choose another `out=`.",
        )
        require(
            any(earlier[name] == self._manifest[name] for name in ("source", "input"))
            or not (self.output.parent / earlier["source"]).exists(),
            f"{self.output} is the annotation of {earlier['source']}. Choose another `out=`.",
        )
        for done in self._folder.glob("*.done"):
            with suppress(FileNotFoundError):  # Another rank has begun.
                require(
                    _is_as_written(self.output, json.loads(done.read_bytes())),
                    f"{self.output} was edited or damaged after annotate wrote it. Move it away, "
                    "or delete it, to have it written again.",
                )

    def convert(self) -> bool:
        """Take over what version 1 stored of this run, under other names. Says if there was any."""
        stored = list(self._folder.glob(f"{self._first_key}*"))
        for path in stored:
            with suppress(FileNotFoundError):  # Another rank has renamed it.
                path.replace(path.with_name(self._key + path.name.removeprefix(self._first_key)))
        return bool(stored)

    def begin(self, retry_failed: bool) -> None:
        for path in self._folder.glob("*"):
            if path.suffix in (".shard", ".done") and not path.name.startswith(self._key):
                path.unlink(missing_ok=True)
            elif path.suffix == ".shard" and _is_damaged(path):
                log.warning("%s is damaged, so its records are annotated again.", path)
                path.unlink(missing_ok=True)
        if retry_failed:
            if (tally := self.tally()) and tally.counts["failed"]:
                self._done.unlink(missing_ok=True)
            for index in range(self.shards):
                with suppress(FileNotFoundError), self._shard(index).open("rb") as file:
                    if json.loads(file.readline())["failures"]:
                        self._shard(index).unlink()

    def tally(self) -> Tally | None:
        """The finished output's tally, or None if it is not finished, or is no longer there."""
        try:
            done = json.loads(self._done.read_bytes())
            return Tally.read(done) if self.output.stat().st_size == done["bytes"] else None
        except FileNotFoundError:
            return None

    def lacks(self, index: int) -> bool:
        return not self._shard(index).exists() and self.tally() is None

    def save(self, index: int, body: bytes, tally: Tally, layout: OutputFormat) -> None:
        self._note()
        if self.shards == 1 and not tally.counts["failed"]:
            return self._write([io.BytesIO(body)], tally, layout)
        header = tally.fields() | {"sha256": hashlib.sha256(body).hexdigest()}
        write_bytes(self._shard(index), json.dumps(header).encode() + b"\n" + body, tidy=False)

    def finish(self, layout: OutputFormat, alone: bool) -> Tally:
        self._note()
        try:
            tally = self.tally() or self._merge(layout)
        except FileNotFoundError:
            if (merged_by_another := self.tally()) is None:
                raise
            tally = merged_by_another
        # Shards are kept while some have failures, so that retrying redoes only those.
        for index in range(0 if tally.counts["failed"] else self.shards):
            self._shard(index).unlink(missing_ok=True)
        if alone:  # What killed runs left half written; with other ranks about, it may be theirs.
            for path in self._folder.glob(".*.partial"):
                path.unlink(missing_ok=True)
        return tally

    def _merge(self, layout: OutputFormat) -> Tally:
        tally = Tally()

        def bodies() -> Iterator[IO[bytes]]:
            for index in range(self.shards):
                with self._shard(index).open("rb") as shard:
                    tally.add(Tally.read(json.loads(shard.readline())))
                    yield shard

        self._write(bodies(), tally, layout)
        return tally

    def _write(self, bodies: Iterable[IO[bytes]], tally: Tally, layout: OutputFormat) -> None:
        with atomic_path(self.output, tidy=False) as draft:
            layout.merge(bodies, draft)
            written = {"bytes": draft.stat().st_size, "sha256": file_checksum(draft)}
        write_json(self._done, tally.fields() | written)

    def _note(self) -> None:
        """Whose output it is, before anything of it is written."""
        if not self._noted:
            write_json(self._folder / _MANIFEST, FORMAT.stamp(self._manifest))
            self._noted = True

    def _shard(self, index: int) -> Path:
        return self._folder / f"{self._key}-{index:07d}.shard"


def _key(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def _is_as_written(output: Path, done: dict[str, Any]) -> bool:
    """The first two releases noted only its size."""
    same_size = output.stat().st_size == done["bytes"]
    return same_size and ("sha256" not in done or done["sha256"] == file_checksum(output))


def _is_damaged(shard: Path) -> bool:
    try:
        header, _, body = shard.read_bytes().partition(b"\n")
        return json.loads(header).get("sha256") not in (None, hashlib.sha256(body).hexdigest())
    except FileNotFoundError:  # Another rank has merged it.
        return False
    except ValueError:
        return True
