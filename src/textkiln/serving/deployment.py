"""The model that a folder holds now. When the folder changes, the new model takes over."""

import gc
import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from textkiln._support.manifest import MANIFEST, files_in
from textkiln.errors import first_line
from textkiln.model.folder import load_model
from textkiln.serving.service import Service

_POLL_SECONDS = 0.5


class Deployment:
    def __init__(self, folder: Path, device: str = "auto") -> None:
        self._folder, self._device = folder, device
        # A new thread would take a lane's share of the cores for all of them, and halve it again.
        self._loader = ThreadPoolExecutor(1)
        self._tried = self._state()
        self.service = self._loader.submit(self._load).result()
        self._retired: list[Service] = []
        self.stale = False  # whether the folder holds something else, which does not load

    @property
    def texts_waiting(self) -> int:
        return sum(own.texts_waiting for own in (self.service, *self._retired))

    def follow(self, tell: Callable[[str], None], stop: threading.Event) -> None:
        """Watch the folder from another thread, until `stop` is set."""
        self._loader.submit(self._watch, tell, stop)

    def _watch(self, tell: Callable[[str], None], stop: threading.Event) -> None:
        last = self._tried
        while not stop.wait(_POLL_SECONDS):
            self._free_retired()
            # A copy that is still under way is left to finish.
            last, before = self._state(), last
            if last == before != self._tried and (news := self._swap(last)):
                tell(news)

    def _swap(self, state: object) -> str | None:
        found: Service | Exception
        try:
            found = self._load()
        except Exception as error:  # Whatever is wrong with it, the old one must go on.
            found = error
        if self._state() != state:  # It may have been read from the files of two models.
            return None
        self._tried, self.stale = state, isinstance(found, Exception)
        if isinstance(found, Exception):
            return f"Warning: model {self.service.name} goes on serving. {first_line(found)}"
        self._retired.append(self.service)
        self.service = found
        return f"Model {found.name} has taken over from {self._retired[-1].name}."

    def _load(self) -> Service:
        model = load_model(self._folder, self._device)
        # The manifest has every other file's checksum.
        manifest = (self._folder / MANIFEST).read_bytes().replace(b"\r\n", b"\n")
        return Service(model, hashlib.sha256(manifest).hexdigest()[:12])

    def _state(self) -> object:
        try:
            found = {name: (self._folder / name).stat() for name in files_in(self._folder)}
        except OSError:
            return None
        return {n: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in found.items()}

    def _free_retired(self) -> None:
        """An encoder has cycles, and the server has frozen it out of the collector's sight."""
        if self._retired and not any(own.texts_waiting for own in self._retired):
            self._retired.clear()
            gc.unfreeze()
            gc.collect()
            gc.freeze()
