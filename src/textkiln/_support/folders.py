"""Open a model folder, and write one whole and never over someone's files or a command's input."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from textkiln._support.atomic import atomic_path, beside, recover, require_writable, write_bytes
from textkiln._support.inputs import require_not_input
from textkiln._support.manifest import (
    MANIFEST,
    edited_cards,
    files_in,
    inventory,
    listed_files,
    stated_format,
    undamaged,
)
from textkiln._support.progress import log
from textkiln._support.storage import Format, write_json
from textkiln.errors import require


@contextmanager
def opened_model(folder: Path, *kinds: Format) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield where to read a model of one of these kinds, and its manifest, if it is undamaged."""
    place = recover(folder)
    require(
        (place / MANIFEST).is_file(),
        f"{place} is not a textkiln model: it has no {MANIFEST}. "
        "Give the folder that a model was saved to, as by textkiln train.",
    )
    kind = next((kind for kind in kinds if kind.name == stated_format(place)), kinds[0])
    manifest = kind.read_json(place / MANIFEST)
    with undamaged(place):
        yield place, manifest


def check_destination(folder: Path) -> None:
    """Refuse a place where saving would fail, or would destroy anything but an earlier model."""
    require_writable(folder)
    whole = recover(folder)
    require_not_input(folder)
    if not (folder := whole).exists():
        return
    require(folder.is_dir(), f"{folder} is a file. Choose another name for the model folder.")
    if not (present := files_in(folder)):
        return
    listed = listed_files(folder)
    require(
        listed,
        f"{folder} has files in it and is not a textkiln model, so it will not be overwritten. "
        "Choose another folder.",
    )
    others = sorted(set(present) - {MANIFEST, *listed})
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
        write_json(draft / MANIFEST, kind.stamp(manifest | inventory(draft)))
        # safetensors makes its files private, which would lock out a serving account. A file
        # that the earlier model lacked must be as private as that model was.
        like = folder / MANIFEST if (folder / MANIFEST).exists() else draft / MANIFEST
        for name in files_in(draft):
            with suppress(PermissionError):
                shutil.copymode(like, draft / name)
        for card in edited_cards(folder):
            _keep_beside(folder, card)


def _keep_beside(folder: Path, card: Path) -> None:
    """It describes the earlier model, so it cannot stay. Named by content, it replaces no other."""
    text = card.read_bytes()
    kept = beside(folder, f"README-{hashlib.sha256(text).hexdigest()[:8]}.md")
    write_bytes(kept, text, card.stat().st_mode)
    log.warning("The new model has a card of its own. Your edited %s is kept as %s.", card, kept)
