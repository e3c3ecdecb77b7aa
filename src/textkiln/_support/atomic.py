"""The one atomic write: whenever it stops, the old output or the new one is whole.

A draft is written under a hidden name, flushed, and renamed. A folder takes two renames, and the
next run mends a kill between them. A mount point cannot be renamed at all, so a folder that is one
gets the whole draft inside it, as READY, and then a link or copy of each of its files.
"""

import errno
import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from textkiln.errors import OutputError, require

OURS = ".textkiln-"  # starts the name of everything of ours in a folder that is not its content
_READY = OURS + "ready"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEFTOVER = re.compile(r"[0-9a-f]{8}\.(partial|previous|lock)")


@contextmanager
def atomic_path(target: Path, tidy: bool = True) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it replaces `target` only on success.

    `tidy` clears the drafts of killed runs, which is too slow among thousands of files, and unsafe
    where other machines write the same file. Without it, only files may be written.
    """
    if not (tidy or os.path.lexists(target)):
        yield from _new_file(target.absolute())
        return
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield target  # A pipe or a device such as /dev/stdout must not be replaced.
        return
    target = target.resolve()
    stem = f"{_draft_prefix(target)}{uuid.uuid4().hex[:8]}"
    draft, previous, lock = (Path(f"{stem}.{end}") for end in ("partial", "previous", "lock"))
    with _explaining_no_room(target), ExitStack() as stack:
        target.parent.mkdir(parents=True, exist_ok=True)
        if tidy:
            recover(target)
            stack.callback(lock.unlink, missing_ok=True)
            stack.enter_context(FileLock(lock))
        try:
            if target.is_file():
                draft.touch(0o600)  # until it is whole, and gets the old file's mode
            yield draft
            _flush_like(draft, target)
            _put_in_place(draft, target, previous)
        finally:
            _clear(target, draft, previous)


def _new_file(target: Path) -> Iterator[Path]:
    """With nothing to keep or to resemble, a write needs a fraction of the system calls."""
    folder = target.parent
    draft = folder / f"{_hidden_name(target)}{uuid.uuid4().hex[:8]}.partial"
    with _explaining_no_room(target):
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            _flush(draft)
            os.replace(draft, target)
        except BaseException:
            _remove(draft)
            raise
        _flush(folder)


def write_bytes(target: Path, content: bytes, mode: int = 0o666, tidy: bool = True) -> None:
    """`mode` is for a new file; one that replaces another takes that one's."""
    opener = partial(os.open, mode=mode)
    with atomic_path(target, tidy) as draft, open(draft, "wb", opener=opener) as file:
        file.write(content)


def recover(target: Path) -> Path:
    """Finish or undo the writes of killed runs. Returns where the whole output is to be read."""
    place = target.resolve()
    prefix = _draft_prefix(place)
    ends = (
        path[len(prefix) :] for path in glob.glob(glob.escape(prefix) + "*", include_hidden=True)
    )
    stems = {prefix + end[:8] for end in ends if _LEFTOVER.fullmatch(end)}
    busy = False
    for stem in sorted(stems):
        try:
            # A run that is alive holds its lock.
            with FileLock(f"{stem}.lock", timeout=0):
                _clear(place, Path(f"{stem}.partial"), Path(f"{stem}.previous"))
                Path(f"{stem}.lock").unlink(missing_ok=True)
        except (Timeout, OSError):
            busy = True
    if not busy and (place / _READY).is_dir():
        with suppress(OSError):
            _spread(place)
    whole = [place / _READY, place, *(Path(f"{stem}.previous") for stem in stems)]
    return next((target if path == place else path for path in whole if path.exists()), target)


def recover_each(folder: Path, targets: Iterable[Path]) -> None:
    """For thousands of files in one folder, which is then listed only once."""
    left = {path.name.rsplit(".", 2)[0] + "." for path in folder.glob(".*")}
    for target in targets:
        if target.is_symlink() or os.path.basename(_draft_prefix(target)) in left:
            recover(target)


def require_writable(target: Path) -> None:
    """Fail before long work rather than after it."""
    place = target.resolve()
    folder = next(
        path
        for path in (place, *place.parents)
        if path.exists() and (path != place or path.is_dir())
    )
    device = place.exists() and not (place.is_file() or place.is_dir())
    require(
        device or (folder.is_dir() and os.access(folder, os.W_OK)),
        f"Cannot write {target}: {folder} is not a writable folder.",
    )


def require_file_destination(target: Path) -> None:
    require(not target.is_dir(), f"{target} is a folder. Give `out=` a file name.")
    require_writable(target)


def beside(output: Path, name: str) -> Path:
    """Where a run keeps its state: next to its output, or inside one that is a mount point."""
    place = output.resolve()
    outside, inside = Path(f"{place}.{name}"), place / f"{OURS}{name.removeprefix('textkiln-')}"
    return inside if _stays(place) and not outside.exists() else outside


def _stays(folder: Path) -> bool:
    """Whether it is known to be a folder that cannot, or should not, be renamed."""
    return folder.is_dir() and (
        os.path.ismount(folder) or not os.access(folder.parent, os.W_OK) or folder.samefile(".")
    )


def _draft_prefix(target: Path) -> str:
    inside = _stays(target)
    return str(target / f"{OURS}draft." if inside else target.with_name(_hidden_name(target)))


def _hidden_name(target: Path) -> str:
    """Cut short, so that even the longest name leaves room for a draft's ending."""
    return f".{target.name[:50]}."


@contextmanager
def _explaining_no_room(target: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Libraries written in Rust give the number only in their message.
        found = re.search(r"(?:os error|Errno) (\d+)", str(error))
        number = getattr(error, "errno", None) or (found and int(found[1]))
        if number not in _NO_ROOM:
            raise
        raise OutputError(
            f"Cannot write {target}: {os.strerror(number)}. Anything there before is unchanged. "
            "Make room, and run again; a command with `resume=True` goes on from its checkpoint."
        ) from error


def _flush_like(draft: Path, old: Path) -> None:
    """Flush to disk, and take the mode and owner of whatever is replaced."""
    for path in draft.iterdir() if draft.is_dir() else ():
        _flush_like(path, old / path.name)
    _flush(draft)
    if old.exists() and old.is_dir() == draft.is_dir():
        with suppress(OSError, AttributeError):  # Only root may give a file away.
            os.chown(draft, old.stat().st_uid, old.stat().st_gid)
        with suppress(PermissionError):  # Some shared folders have no modes.
            shutil.copymode(old, draft)


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _put_in_place(draft: Path, target: Path, previous: Path) -> None:
    try:
        if draft.parent != target:
            if draft.is_dir() and target.is_dir():
                os.replace(target, previous)  # A rename cannot replace a folder with files in it.
            os.replace(draft, target)
            _flush(target.parent)
            return
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    if draft.is_file():
        _overwrite(draft, target)
        return
    if draft.parent != target:
        _remove(inner := target / f"{OURS}copy")
        _flush_like(shutil.copytree(draft, inner, copy_function=shutil.copy), draft)
        draft = inner
    os.replace(draft, target / _READY)
    _flush(target)
    _spread(target)


def _overwrite(draft: Path, target: Path) -> None:
    """A file that is itself a mount point can only be written over. Its room is claimed first."""
    with draft.open("rb") as source, target.open("r+b") as file:
        before, size = target.stat().st_size, draft.stat().st_size
        try:
            if size > before and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError:
            file.truncate(before)
            raise
        shutil.copyfileobj(source, file)
        file.truncate()
    _flush(target)


def _spread(folder: Path) -> None:
    """Make the folder's content that of READY, which stays whole until this is done."""
    for path in folder.iterdir():
        if not path.name.startswith(OURS) and path.name != "lost+found":
            _remove(path)
    for path in sorted((folder / _READY).rglob("*")):
        copy = folder / path.relative_to(folder / _READY)
        if path.is_dir():
            copy.mkdir(path.stat().st_mode)
            continue
        try:
            os.link(path, copy)
        except OSError:
            shutil.copy(path, copy)
            _flush(copy)
    _flush(folder)
    _remove(done := folder / f"{OURS}copy")
    os.replace(folder / _READY, done)
    _remove(done)


def _clear(target: Path, draft: Path, previous: Path) -> None:
    if previous.exists() and not target.exists():
        os.replace(previous, target)
    for leftover in (draft, previous):
        _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
