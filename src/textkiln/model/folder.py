"""The model folder: safetensors and JSON, with everything needed to predict."""

import json
import platform
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import textkiln
from textkiln._support.cards import CARD_FILE
from textkiln._support.folders import model_folder, opened_model
from textkiln._support.storage import Format, write_json
from textkiln.encoders.exported import ONNX_FILE
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.static import TABLE_FILE
from textkiln.encoders.stored import load_stored
from textkiln.errors import InputError, first_line, require
from textkiln.heads.head import Head
from textkiln.model.card import model_card
from textkiln.model.migration import as_version_4
from textkiln.model.model import Columns, Escalation, Model
from textkiln.model.recipe import Recipe
from textkiln.model.requirements import REQUIREMENTS_FILE, requirements
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.kinds import TASKS

FORMAT = Format("textkiln model", 4)
_HEAD = "head.safetensors"
_WORDS = "words.json"
_TEACHER = "teacher"


def save_model(model: Model, folder: Path, extras: Mapping[str, str] | None = None) -> None:
    head, arrays = model.head.stored()
    manifest = {
        "task": model.task.kind,
        "labels": model.labels,
        "settings": model.recipe.to_json(),
        "threshold": model.threshold,
        "span": model.span,
        "encoders": [asdict(member.spec) for member in model.encoder.members],
        "head": head,
        "spelling": {"language": model.spelling.language, "vocabulary": model.spelling.vocabulary},
        "columns": asdict(model.columns),
        "provenance": {"versions": _versions(), **model.provenance},
    }
    texts = {CARD_FILE: model_card(model), **(extras or {})}
    with model_folder(folder, FORMAT, manifest, texts) as draft:
        model.encoder.save(draft)
        save_file(arrays, draft / _HEAD)
        write_json(draft / _WORDS, model.spelling.word_counts, indent=None)
        if model.escalation:
            manifest["escalation_margin"] = model.escalation.margin
            save_model(model.escalation.teacher, draft / _TEACHER)
        if needed := requirements(model.encoders):
            (draft / REQUIREMENTS_FILE).write_text(needed, "utf-8")


def load_model(folder: Path, device: str = "auto") -> Model:
    with opened_model(folder, FORMAT) as (place, manifest):
        return _read_model(place, manifest, device)


def _read_model(folder: Path, manifest: dict[str, Any], device: str) -> Model:
    if not (folder / TABLE_FILE).exists():
        needed = ["scipy"] if (folder / ONNX_FILE).exists() else ["torch", "transformers", "scipy"]
        require(
            all(map(find_spec, needed)),
            f"The model in {folder} needs {', '.join(needed)}. Install textkiln with all its "
            f"dependencies, or for a student or an export, those in its {REQUIREMENTS_FILE}.",
        )
    try:
        arrays, words = load_file(folder / _HEAD), json.loads((folder / _WORDS).read_bytes())
        if manifest["format_version"] < 4:
            manifest, arrays = as_version_4(manifest, arrays, words)
        head = Head.restored(manifest["head"], arrays)
        task = TASKS[manifest["task"]](manifest["labels"])
        widths = {term.weights.shape[1] for term in head.terms}
        require(widths | {1} == {len(task.known.labels), 1}, "its labels do not match its weights")
        specs = list(map(EncoderSpec.from_json, manifest["encoders"]))
        parts = {name: manifest[name] for name in ("provenance", "threshold", "span")}
        parts["recipe"] = Recipe.from_json(manifest["settings"])
        parts["spelling"] = Spelling(words, **manifest["spelling"])
        parts["columns"] = Columns(**manifest["columns"])
    except (LookupError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The model in {folder} is damaged ({first_line(error)}). Copy or train it again."
        ) from error
    if (margin := manifest.get("escalation_margin")) is not None:
        parts["escalation"] = Escalation(load_model(folder / _TEACHER, device), margin)
    return Model(load_stored(folder, specs, device), head, task, **parts)


def to_bytes(model: Model) -> dict[str, bytes]:
    """The model folder's files, by name."""
    with tempfile.TemporaryDirectory() as name:
        save_model(model, folder := Path(name))
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def from_bytes(files: Mapping[str, bytes], device: str) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return load_model(Path(folder), device)


def _versions() -> dict[str, str]:
    libraries = {}
    for name in ("torch", "transformers", "numpy"):
        with suppress(PackageNotFoundError):  # as in a light install
            libraries[name] = version(name)
    return {"textkiln": textkiln.__version__, "python": platform.python_version(), **libraries}
