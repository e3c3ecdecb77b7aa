"""Find and check the input files, and give each its own output name."""

import mimetypes
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from textkiln._support.phrases import count, some
from textkiln._support.progress import log
from textkiln.annotation.settings import Reading
from textkiln.annotation.store import STATE_FOLDER
from textkiln.data.tables.opener import uncompressed_name
from textkiln.errors import require

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
_IN_FOLDERS = (*TABLE_SUFFIXES, ".json", ".ndjson", ".xls", ".ods")
_NOT_PLAIN = (
    ".pdf",
    ".doc",
    ".docx",
    ".odt",
    ".rtf",
    ".epub",
    ".tar",
    ".html",
    ".htm",
    ".xml",
    ".db",
)
_TYPES = mimetypes.MimeTypes().types_map[True]
_MEDIA = ("image/", "audio/", "video/")


def find_files(paths: Sequence[Path], reading: Reading, out: Path) -> list[Path]:
    """A folder stands for the files under it that are of the kind being read."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = {file: _is_wanted(file, reading) for file in _walk(path, out.resolve())}
        kind = "tables" if reading.text else "plain text or CoNLL-U"
        advice = "Leave out `text=` for text files" if reading.text else "For tables, give `text=`"
        require(any(found.values()), f"{path} has no {kind}. {advice}.")
        if others := [file for file, wanted in found.items() if not wanted]:
            log.warning(
                "Passing over %s, for not being %s: %s.",
                count(len(others), "file"),
                kind,
                some(others),
            )
        files += [file for file, wanted in found.items() if wanted]
    return files


def _walk(folder: Path, out: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Without hidden files and this run's outputs. `above` stops a link from leading in circles."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        own = real == out and (folder / STATE_FOLDER / path.name).exists()
        if not (own or path.name.startswith(".") or path.name == "__MACOSX"):
            yield from _walk(path, out, above | {real}) if path.is_dir() else [path]


def _is_wanted(path: Path, reading: Reading) -> bool:
    suffix = uncompressed_name(path).suffix.lower()
    if reading.text is not None:
        return suffix in _IN_FOLDERS
    # Python's own list, since a system's would differ between machines.
    media = _TYPES.get(suffix, "").startswith(_MEDIA)
    return not (media or suffix in _IN_FOLDERS + _NOT_PLAIN)


def name_inputs(files: Sequence[Path], reading: Reading) -> dict[Path, str]:
    """Map each file to a stem. Those that would share one get their folders, then suffixes."""
    require(files, "Give the files to annotate.")
    distinct: dict[Path, Path] = {}
    for path in files:
        require(path.is_file(), f"There is no file {path}. A pipe will not do: it is read twice.")
        require(
            reading.text is not None
            or uncompressed_name(path).suffix.lower() not in TABLE_SUFFIXES,
            f"{path} looks like a table. Name its column of texts with `text=`.",
        )
        if distinct.setdefault(path.resolve(), path) is not path:
            log.warning("%s is given twice, and is annotated once.", path)
    paths = list(distinct.values())
    stems = {path: uncompressed_name(path).stem for path in paths}
    for with_suffix in (False, True):
        uses = Counter(stem.casefold() for stem in stems.values())
        clashing = [path for path in paths if uses[stems[path].casefold()] > 1]
        if clashing:
            common = os.path.commonpath([os.path.abspath(path.parent) for path in clashing])
        for path in clashing:
            folders = Path(os.path.relpath(path.parent, common)).parts
            name = path.name if with_suffix else uncompressed_name(path).stem
            stems[path] = "-".join([*folders, name])
    # An output's text has its name, and a name need not be UTF-8.
    stems = {path: re.sub("[\udc80-\udcff]", _escaped, stem) for path, stem in stems.items()}
    uses = Counter(stem.casefold() for stem in stems.values())
    stem, most = uses.most_common(1)[0]
    require(most == 1, f"Several files would be written as {stem!r}. Rename one.")
    return stems


def _escaped(byte: re.Match[str]) -> str:
    return f"%{ord(byte[0]) % 256:02X}"
