"""A model folder's list of its files, with the checksums that show one to be damaged."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from textkiln._support.atomic import OURS
from textkiln._support.cards import CARD_FILE
from textkiln._support.phrases import some
from textkiln._support.storage import file_checksum
from textkiln.errors import require

MANIFEST = "textkiln.json"
_TEXT = (".json", ".jsonl", ".md", ".svg", ".txt")
_found_whole = ContextVar[Path | None]("found_whole", default=None)


def inventory(folder: Path) -> dict[str, Any]:
    """The manifest's entries for what is in a finished folder."""
    names = files_in(folder)
    return {"files": names, "sha256": {name: _checksum(folder / name) for name in names}}


def files_in(folder: Path) -> list[str]:
    """Links too, wherever they lead."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    names = (path.relative_to(folder).as_posix() for path in found)
    return sorted(
        n for n in names if not (n.startswith((OURS, "lost+found/")) or n.endswith(".DS_Store"))
    )


def listed_files(folder: Path) -> list[str]:
    """Empty if the folder is not a model."""
    return list(map(str, _entry(folder, "files", list)))


def stated_format(folder: Path) -> str:
    return _entry(folder, "format", str)


@contextmanager
def undamaged(folder: Path) -> Iterator[None]:
    """Check a model's files, if it is a model. Within this its parts are not checked again."""
    place, checked = folder.resolve(), _found_whole.get()
    needed = [name for name in listed_files(folder) if Path(name).name != CARD_FILE]
    if not needed or (checked and place.is_relative_to(checked)):
        yield
        return
    damaged, advice = f"The model in {folder} is damaged:", "Copy or train it again."
    missing = [name for name in needed if not (folder / name).is_file()]
    require(not missing, f"{damaged} it lacks {some(missing)}. {advice}")
    sums = _entry(folder, "sha256", dict)
    changed = [name for name in needed if not _is_as_saved(folder, name, sums)]
    require(not changed, f"{damaged} {some(changed)} changed after it was saved. {advice}")
    token = _found_whole.set(place)
    try:
        yield
    finally:
        _found_whole.reset(token)


def edited_cards(folder: Path) -> list[Path]:
    """The card is the one file that a user may change."""
    sums = _entry(folder, "sha256", dict)
    cards = (name for name in sums if Path(name).name == CARD_FILE and (folder / name).is_file())
    return [folder / name for name in cards if not _is_as_saved(folder, name, sums)]


def _is_as_saved(folder: Path, name: str, sums: dict[str, str]) -> bool:
    return name not in sums or _checksum(folder / name) == sums[name]


def _checksum(path: Path) -> str:
    if path.suffix in _TEXT:  # Git on Windows changes the ends of lines.
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return file_checksum(path)


def _entry(folder: Path, name: str, kind: type) -> Any:
    try:
        return kind(json.loads((folder / MANIFEST).read_bytes())[name])
    except (OSError, ValueError, KeyError, TypeError):
        return kind()
