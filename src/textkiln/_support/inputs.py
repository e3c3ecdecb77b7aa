"""No output takes the place of what its command reads, however either is named."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from textkiln._support.atomic import OURS
from textkiln._support.manifest import MANIFEST, listed_files
from textkiln.errors import InputError

_inputs = ContextVar[list[Path] | None]("inputs", default=None)


@contextmanager
def sparing(inputs: Iterable[Path]) -> Iterator[None]:
    """Within this, `require_not_input` knows these, and those that `note_input` adds."""
    token = _inputs.set(list(inputs))
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: Path) -> None:
    """For one that the arguments may not name, such as the encoder that a summary names."""
    if (inputs := _inputs.get()) is not None:
        inputs.append(path)


def require_not_input(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an `out` whose writing would delete or change an input, or a part of one."""
    replaced = [os.stat(place) for place in _replaced_by(out) if place.exists()]
    for source in [*inputs, *(_inputs.get() or ())] if replaced else ():
        lost = False
        with suppress(OSError, ValueError):
            lost = any(os.path.samestat(a, b) for a in _resting_on(source) for b in replaced)
            lost = lost or _is_part(out, source)
        if lost:
            raise _overwriting(out, "standard input's file" if str(source) == "-" else source)


def require_distinct(outputs: Iterable[Path], files: Iterable[Path]) -> None:
    """For a command that takes some of a folder's files, and may write beside them."""
    by_identity = {_identity(file): file for file in files}
    for out in filter(Path.exists, outputs):
        if source := by_identity.get(_identity(out)):
            raise _overwriting(out, source)


def _identity(path: Path) -> tuple[int, int]:
    return (found := path.stat()).st_dev, found.st_ino


def _overwriting(out: Path, source: object) -> InputError:
    return InputError(
        f"Writing {out} would overwrite {source}, which is an input. Choose another output."
    )


def _replaced_by(out: Path) -> Iterator[Path]:
    """A file or a model, and the checkpoints that a run clears. Other folders only gain files."""
    if out.is_file() or (out / MANIFEST).is_file():
        yield out
    place = out.resolve()
    for start in (f"{place}{OURS}", str(place / OURS)):
        yield from map(Path, glob.glob(glob.escape(start) + "*", include_hidden=True))


def _resting_on(source: Path) -> Iterator[os.stat_result]:
    """The input, whatever its links lead to, and the folders that hold those."""
    if str(source) == "-":
        yield os.fstat(sys.stdin.fileno())
        return
    parts = [source / name for name in listed_files(source)]
    links = [p for p in parts or (source.iterdir() if source.is_dir() else ()) if p.is_symlink()]
    for path in filter(Path.exists, (source, *links)):
        place = path.resolve()
        yield from (os.stat(p) for p in (place, *place.parents) if p.exists())


def _is_part(out: Path, source: Path) -> bool:
    """A model lists its parts. In another folder, such as an encoder's, any file may be one."""
    inside = out.resolve().relative_to(source.resolve())
    if listed := listed_files(source):
        return any(Path(name).is_relative_to(inside) for name in (MANIFEST, *listed))
    return out.is_file()
