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

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import textkiln
from textkiln._support.cards import CARD_FILE
from textkiln._support.folders import model_folder, opened_model
from textkiln._support.storage import Format, write_json
from textkiln.encoders.base import Encoder
from textkiln.encoders.exported import ONNX_FILE, OnnxEncoder
from textkiln.encoders.pair import SCALES_FILE, SECOND, Pair
from textkiln.encoders.reach import Reach
from textkiln.encoders.static import TABLE_FILE, StaticEncoder
from textkiln.errors import InputError, first_line, require
from textkiln.fitting.recipe import Recipe
from textkiln.heads.head import BASES, Head
from textkiln.model.card import model_card
from textkiln.model.model import Escalation, Model
from textkiln.model.requirements import REQUIREMENTS_FILE, requirements

FORMAT = Format("textkiln model", 3)
_HEAD = "head.safetensors"
_WORDS = "words.json"
_TEACHER = "teacher"


def save_model(model: Model, folder: Path, extras: Mapping[str, str] | None = None) -> None:
    manifest = {
        "labels": model.labels,
        "settings": model.recipe.to_json(),
        "threshold": model.threshold,
        "span": model.span,
        "reach": asdict(model.encoder.reach),
        "provenance": {"versions": _versions(), **model.provenance},
    }
    texts = {CARD_FILE: model_card(model), **(extras or {})}
    with model_folder(folder, FORMAT, manifest, texts) as draft:
        model.encoder.save(draft)
        manifest["head"] = _save_head(model.head, draft / _HEAD)
        write_json(draft / _WORDS, model.word_counts, indent=None)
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
        recipe = Recipe.from_json(manifest["settings"])
        reach = Reach(**manifest.get("reach", {}))
        head = _load_head(manifest["head"], folder / _HEAD)
        labels, provenance = manifest["labels"], manifest["provenance"]
        require(len(labels) == head.weights.shape[1], "its labels do not match its weights")
        words = json.loads((folder / _WORDS).read_text("utf-8"))
        rules = manifest.get("threshold", 0.0), manifest.get("span")
        scales = (
            json.loads((folder / SCALES_FILE).read_bytes())
            if SCALES_FILE in manifest["files"]
            else None
        )
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The model in {folder} is damaged ({first_line(error)}). Copy or train it again."
        ) from error
    encoder = _load_encoder(folder, recipe, reach, device)
    if scales:
        encoder = Pair([encoder, _load_encoder(folder / SECOND, recipe, reach, device)], scales)
    margin = manifest.get("escalation_margin")
    escalation = (
        None if margin is None else Escalation(load_model(folder / _TEACHER, device), margin)
    )
    return Model(encoder, head, labels, recipe, words, provenance, *rules, escalation)


def _load_encoder(folder: Path, recipe: Recipe, reach: Reach, device: str) -> Encoder:
    if (folder / TABLE_FILE).exists():
        return StaticEncoder.load(folder, recipe.max_length, reach)
    if (folder / ONNX_FILE).exists():
        return OnnxEncoder.load(folder, recipe.max_length, recipe.windows, device, reach)
    from textkiln._support.devices import choose_device
    from textkiln.fitting.preparation import load_encoder

    return load_encoder(str(folder), recipe, choose_device(device), reach=reach)


def _save_head(head: Head, path: Path) -> dict[str, Any]:
    half = head.basis.vectors.astype(np.float16)
    basis = half if np.array_equal(half, head.basis.vectors) else head.basis.vectors
    arrays = {"basis": basis, "weights": head.weights}
    arrays |= head.ngrams.arrays if head.ngrams else {}
    arrays |= {} if head.ngram_weights is None else {"ngram_weights": head.ngram_weights}
    arrays |= {} if head.linear is None else {"linear": head.linear}
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    return {
        "basis": head.basis.kind,
        "sharpness": head.basis.sharpness,
        "temperature": head.temperature,
        "centre": head.centre,
        "characters": head.ngrams and head.ngrams.characters,
    }


def _load_head(header: dict[str, Any], path: Path) -> Head:
    arrays = load_file(path)
    ngrams = None
    if "ngram_weights" in arrays:
        from textkiln.heads.ngrams import stored_ngrams  # A student has none, and no scipy.

        ngrams = stored_ngrams(arrays, header.get("characters", 1000))
    vectors = arrays["basis"].astype(np.promote_types(arrays["basis"].dtype, np.float32))
    basis = BASES[header["basis"]](vectors, header["sharpness"])
    extras = (arrays.get("ngram_weights"), arrays.get("linear"), header.get("centre"))
    return Head(basis, arrays["weights"], header["temperature"], ngrams, *extras)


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
