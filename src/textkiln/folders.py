"""Write a model folder whole or not at all, and never over someone's files or a command's input."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from textkiln.atomic import OURS, atomic_path, recover, require_writable
from textkiln.errors import require
from textkiln.storage import Format, write_json

MANIFEST = "textkiln.json"


def check_destination(folder: Path) -> None:
    """Refuse a place where saving would fail, or would destroy anything but an earlier model."""
    require_writable(folder)
    folder = recover(folder)
    if not folder.exists():
        return
    require(folder.is_dir(), f"{folder} is a file. Choose another name for the model folder.")
    if not _files(folder):
        return
    listed = _listed_files(folder)
    require(
        listed,
        f"{folder} has files in it and is not a textkiln model, so it will not be overwritten. "
        "Choose another folder.",
    )
    others = sorted(set(_files(folder)) - {MANIFEST, *listed})
    require(
        not others,
        f"{folder} also holds {', '.join(others[:3])}, which replacing the model would delete. "
        "Move that away, or choose another folder.",
    )


def require_not_input(out: Path, inputs: Iterable[Path]) -> None:
    """Also through a link, from standard input, or as a file of an input folder."""
    for source in inputs if out.is_file() or out.is_dir() else ():
        same = False
        with suppress(OSError, ValueError):
            found = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
            same = os.path.samestat(found, out.stat())
            inside = out.resolve().relative_to(source.resolve()).as_posix()
            same = same or inside in (MANIFEST, *_listed_files(source))
        name = "standard input's file" if str(source) == "-" else source
        require(
            not same, f"--out would overwrite {name}, which this command reads. Choose another."
        )


@contextmanager
def model_folder(
    folder: Path, kind: Format, manifest: dict[str, Any], extras: Mapping[str, str]
) -> Iterator[Path]:
    """Yield an empty draft to fill; `extras` are further text files. The manifest goes last."""
    check_destination(folder)
    with atomic_path(folder) as draft:
        draft.mkdir()
        yield draft
        for name, text in extras.items():
            (draft / name).write_text(text, "utf-8")
        write_json(draft / MANIFEST, kind.stamp(manifest | {"files": _files(draft)}))
        # safetensors makes its files private, which would lock out a serving account. A file
        # that the earlier model lacked must be as private as that model was.
        like = folder / MANIFEST if (folder / MANIFEST).exists() else draft / MANIFEST
        for name in _files(draft):
            with suppress(PermissionError):
                shutil.copymode(like, draft / name)


def _files(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(
        n for n in names if not (n.startswith((OURS, "lost+found/")) or n.endswith(".DS_Store"))
    )


def _listed_files(folder: Path) -> list[str]:
    try:
        return list(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
