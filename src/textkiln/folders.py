"""Write a model folder whole or not at all, and never over someone's files."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textkiln.errors import require
from textkiln.storage import Format, atomic_path, require_writable, write_json

MANIFEST = "textkiln.json"


def check_destination(folder: Path) -> None:
    """Refuse a place where saving would fail, or would destroy anything but an earlier model."""
    require_writable(folder)
    if not folder.exists():
        return
    require(folder.is_dir(), f"{folder} is a file. Choose another name for the model folder.")
    if not any(path.name != ".DS_Store" for path in folder.iterdir()):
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
        for path in draft.rglob("*.safetensors"):
            # safetensors makes its files private, which would lock out a serving account.
            os.chmod(path, (draft / MANIFEST).stat().st_mode)


def _files(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".DS_Store")
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _listed_files(folder: Path) -> list[str]:
    try:
        return list(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
