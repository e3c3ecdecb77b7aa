"""Check the input files, and give each its own output name."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from textkiln.annotation.settings import Reading
from textkiln.annotation.sources import TABLE_SUFFIXES
from textkiln.errors import require
from textkiln.progress import log
from textkiln.tables.opener import uncompressed_name


def name_inputs(files: Sequence[Path], reading: Reading) -> dict[Path, str]:
    """Map each file to a stem. Those that would share one get their folders, then suffixes."""
    require(files, "Give the files to annotate.")
    distinct: dict[Path, Path] = {}
    for path in files:
        require(not path.is_dir(), f"{path} is a folder. Give its files, as in {path / '*.txt'}.")
        require(path.is_file(), f"There is no file {path}. A pipe will not do: it is read twice.")
        require(
            reading.text is not None
            or uncompressed_name(path).suffix.lower() not in TABLE_SUFFIXES,
            f"{path} looks like a table. Name its column of texts with --text.",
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
    uses = Counter(stem.casefold() for stem in stems.values())
    stem, count = uses.most_common(1)[0]
    require(count == 1, f"Several files would be written as {stem!r}. Rename one.")
    return stems
