"""The model folder: safetensors and JSON, with everything needed to predict."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import textkiln
from textkiln.classifier.model import Model
from textkiln.classifier.recipe import Recipe
from textkiln.encoders.base import Encoder
from textkiln.encoders.exported import ONNX_FILE, OnnxEncoder
from textkiln.errors import InputError, first_line, require
from textkiln.folders import MANIFEST, model_folder
from textkiln.heads.head import BASES, Head
from textkiln.heads.ngrams import Ngrams
from textkiln.storage import Format, write_json

FORMAT = Format("textkiln model", 1)
_HEAD = "head.safetensors"
_WORDS = "words.json"


def save_model(model: Model, folder: Path, extras: Mapping[str, str] | None = None) -> None:
    manifest = {
        "labels": model.labels,
        "settings": asdict(model.recipe),
        "provenance": {"versions": _versions(), **model.provenance},
    }
    with model_folder(folder, FORMAT, manifest, extras or {}) as draft:
        model.encoder.save(draft)
        manifest["head"] = _save_head(model.head, draft / _HEAD)
        write_json(draft / _WORDS, model.word_counts, indent=None)


def load_model(folder: Path, device: str = "auto") -> Model:
    require(
        (folder / MANIFEST).is_file(),
        f"{folder} is not a textkiln model: it has no {MANIFEST}. Make one with textkiln train.",
    )
    manifest = FORMAT.read_json(folder / MANIFEST)
    try:
        missing = [name for name in manifest["files"] if not (folder / name).exists()]
        require(not missing, f"it lacks {', '.join(missing)}")
        recipe = Recipe(**manifest["settings"])
        head = _load_head(manifest["head"], folder / _HEAD)
        labels, provenance = manifest["labels"], manifest["provenance"]
        require(len(labels) == head.weights.shape[1], "its labels do not match its weights")
        words = json.loads((folder / _WORDS).read_text("utf-8"))
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The model in {folder} is damaged ({first_line(error)}). Copy or train it again."
        ) from error
    return Model(_load_encoder(folder, recipe, device), head, labels, recipe, words, provenance)


def _load_encoder(folder: Path, recipe: Recipe, device: str) -> Encoder:
    if (folder / ONNX_FILE).exists():
        return OnnxEncoder(folder, recipe.max_length, device)
    from textkiln.devices import choose_device
    from textkiln.encoders.transformer import TransformerEncoder

    return TransformerEncoder.load(folder, recipe.max_length, choose_device(device))


def _save_head(head: Head, path: Path) -> dict[str, Any]:
    arrays = {"basis": head.basis.vectors, "weights": head.weights}
    if head.ngrams is not None and head.ngram_weights is not None:
        arrays |= {
            "ngram_buckets": head.ngrams.buckets,
            "ngram_idf": head.ngrams.idf,
            "ngram_weights": head.ngram_weights,
        }
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    return {
        "basis": head.basis.kind,
        "sharpness": head.basis.sharpness,
        "temperature": head.temperature,
    }


def _load_head(header: dict[str, Any], path: Path) -> Head:
    arrays = load_file(path)
    ngrams = None
    if "ngram_weights" in arrays:
        ngrams = Ngrams(arrays["ngram_buckets"], arrays["ngram_idf"])
    basis = BASES[header["basis"]](arrays["basis"], header["sharpness"])
    return Head(
        basis, arrays["weights"], header["temperature"], ngrams, arrays.get("ngram_weights")
    )


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "numpy")}
    return {"textkiln": textkiln.__version__, "python": platform.python_version(), **libraries}
