"""Turn a text model of format version 1, 2 or 3 into version 4, as it is loaded."""

from dataclasses import fields
from typing import Any

import numpy as np

from textkiln.data.language import main_language
from textkiln.encoders.combined import SCALES_FILE
from textkiln.model.model import Columns
from textkiln.tasks.kinds import task_for

Arrays = dict[str, np.ndarray]


def as_version_4(
    old: dict[str, Any], arrays: Arrays, words: dict[str, int]
) -> tuple[dict[str, Any], Arrays]:
    # Version 1 read one window, and did not note its language.
    settings, facts = {"windows": 1} | old["settings"], dict(old["provenance"])
    language = facts.get("language") or (main_language([" ".join(words)]) if words else "en")
    vocabulary = facts.pop("vocabulary_repair", False) and settings["repair"]
    columns = {own.name: facts.pop(own.name) for own in fields(Columns) if own.name in facts}
    reading = {name: settings[name] for name in ("max_length", "windows")}
    reading["reach"] = old.get("reach", {})
    names = settings["model"] if isinstance(settings["model"], list) else [settings["model"] or ""]
    # A student has its teacher's names, and one encoder.
    names = names if SCALES_FILE in old["files"] else names[:1]
    head, arrays = _head(old["head"], arrays)
    changed = {
        "task": task_for(settings.get("multi_label", False)).kind,
        "settings": settings,
        "encoders": [{"source": name, **reading} for name in names],
        "head": head,
        "spelling": {"language": language, "vocabulary": vocabulary},
        "columns": columns,
        "provenance": facts,
    }
    return {"threshold": 0.0, "span": None} | old | changed, arrays


def _head(old: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """It had a basis, and maybe a linear part and n-grams."""
    terms: list[tuple[dict[str, Any], dict[str, str]]] = []
    if old["basis"] in ("projection", "layer"):
        terms.append(({"kind": old["basis"]}, {"vectors": "basis", "weights": "weights"}))
    elif old["basis"] != "landmarks" or old["sharpness"]:  # A model from names had an empty one.
        basis = {"kind": old["basis"], "sharpness": old["sharpness"]}
        terms.append((basis, {"vectors": "basis", "weights": "weights"}))
    if "linear" in arrays:
        terms.append(({"kind": "linear"}, {"weights": "linear"}))
    if "ngram_weights" in arrays:
        ngrams, own = {"characters": old.get("characters", 1000)}, {"weights": "ngram_weights"}
        if "ngram_buckets" in arrays:
            own |= {"buckets": "ngram_buckets", "idf": "ngram_idf"}
            ngrams |= {"kind": "ngrams"}
        else:
            ngrams |= {"kind": "folded ngrams", "columns": len(arrays["ngram_weights"])}
        terms.append((ngrams, own))
    link = {"kind": "softmax", "temperature": old["temperature"]}
    if old.get("centre") is not None:
        link |= {"kind": "sigmoid", "centre": old["centre"]}
    renamed = {
        f"{number}.{name}": arrays[earlier]
        for number, (_, own) in enumerate(terms)
        for name, earlier in own.items()
    }
    return {"terms": [header for header, _ in terms], "link": link}, renamed
