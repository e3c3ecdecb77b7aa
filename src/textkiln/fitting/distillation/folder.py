"""From a model folder and a table to a student's folder, with both models' speed and size."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textkiln._support.chunks import chunks
from textkiln.data.tables.labelled import Labelled
from textkiln.fitting.distillation.distill import distill
from textkiln.model.folder import load_model, save_model
from textkiln.model.model import Model

_CHARACTERS_TO_TIME = 20_000


def distill_to_folder(
    teacher: Model,
    source: Path,
    rows: Labelled,
    out: Path,
    unlabelled: Sequence[str],
    escalate: float,
    seed: int,
    device: str,
) -> dict[str, Any]:
    """``textkiln distill``. `teacher` is the model in `source`."""
    student, texts = distill(teacher, rows.texts, rows.labels, unlabelled, escalate, seed)
    save_model(student.with_columns(rows.columns), out)
    few = next(chunks(texts, len, _CHARACTERS_TO_TIME))
    # Loaded afresh, as the one in memory has met these words.
    return student.provenance["distillation"] | {
        "teacher": _cost(teacher, source, few),
        "student": _cost(load_model(out, device), out, texts),
    }


def _cost(model: Model, folder: Path, texts: list[str]) -> dict[str, float]:
    model.warm_up()
    started = time.perf_counter()
    model.probabilities(texts)
    rate = len(texts) / (time.perf_counter() - started)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return {"texts_per_second": rate, "bytes": size}
