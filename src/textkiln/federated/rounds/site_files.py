"""Arrays for each site, kept on disk so that memory does not grow with the sites."""

from collections.abc import Iterable
from pathlib import Path

from textkiln._support.storage import Format
from textkiln.federated.weights import Weights


class SiteFiles:
    """What a round puts counts once it is committed, and the file before it stays until then."""

    def __init__(self, folder: Path, kind: Format, sites: Iterable[str]) -> None:
        self._folder, self._kind = folder, kind
        self._numbers = {name: str(number) for number, name in enumerate(sites)}
        self.rounds: dict[str, int] = {}  # when each site's file was written, by its number
        self.round = 0
        self._pending: list[str] = []

    def put(self, site: str, arrays: Weights) -> None:
        self._kind.save_arrays(self._path(self._numbers[site], self.round), arrays, {}, tidy=False)
        self._pending.append(self._numbers[site])

    def get(self, site: str) -> Weights | None:
        written = self.rounds.get(number := self._numbers[site])
        return self._kind.load_arrays(self._path(number, written))[0] if written else None

    def commit(self) -> list[Path]:
        """Returns the files to delete once the checkpoint is saved."""
        outdated = [self._path(n, self.rounds[n]) for n in self._pending if n in self.rounds]
        self.rounds |= dict.fromkeys(self._pending, self.round)
        self._pending = []
        return outdated

    def _path(self, number: str, written: int) -> Path:
        return self._folder / f"site-{number}-round-{written}.safetensors"
