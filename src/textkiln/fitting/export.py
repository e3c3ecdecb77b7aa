"""Export a model to ONNX, and check the result against the source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import eq
from pathlib import Path
from random import Random

import numpy as np

from textkiln._support.run_record import stored_files
from textkiln.encoders.base import Encoder
from textkiln.encoders.combined import Combined
from textkiln.encoders.exported import OnnxEncoder
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.static import StaticEncoder
from textkiln.errors import TextkilnError, import_extra, require
from textkiln.model.folder import save_model
from textkiln.model.model import Model

_FP32_TOLERANCE = 1e-4
_INT8_LOWEST_MEAN_COSINE = 0.95


@dataclass(frozen=True)
class Agreement:
    texts: int
    same_prediction: float
    largest_difference: float  # in a probability
    mean_cosine: float


def export_model(
    model: Model, source: Path, out: Path, int8: bool, texts: Sequence[str] = ()
) -> Agreement:
    """Write nothing unless the export agrees with the source on `texts` and on made-up ones."""
    exported, agreement = _exported(model, source, int8, texts)
    save_model(exported, out, stored_files(source))
    return agreement


def _exported(
    model: Model, source: Path, int8: bool, texts: Sequence[str]
) -> tuple[Model, Agreement]:
    """A student needs no torch as it is, so it keeps its form. Its teacher is exported."""
    encoder, escalation = model.encoder, model.escalation
    require(
        not isinstance(encoder.members[0], OnnxEncoder),
        f"{source} is exported already. Export the model that it was made from.",
    )
    members = [without_torch(member, int8) for member in encoder.members]
    encoder = Combined(members, encoder.scales) if isinstance(encoder, Combined) else members[0]
    exported = replace(model, encoder=encoder).noting({"export": "int8" if int8 else "fp32"})
    if escalation and "export" not in escalation.teacher.provenance:
        teacher, _ = _exported(escalation.teacher, source, int8, texts)
        exported = replace(exported, escalation=replace(escalation, teacher=teacher))
    agreement = _compare(model, exported, texts or made_up_texts(model))
    close = (
        agreement.mean_cosine >= _INT8_LOWEST_MEAN_COSINE
        if int8
        else agreement.largest_difference <= _FP32_TOLERANCE
    )
    if not close:
        advice = "Leave out `int8=True`." if int8 else "Use the source model."
        raise TextkilnError(f"The export disagrees with its source ({agreement}). {advice}")
    return exported, agreement


def without_torch(member: Encoder, int8: bool) -> Encoder:
    """A student's encoder keeps its form, and one that is exported already stays as it is."""
    if isinstance(member, StaticEncoder):
        return member.in_bytes() if int8 else member
    if isinstance(member, OnnxEncoder):
        require(not int8, "The model is exported already. Give the one that it was made from.")
        return member
    for module in ("onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    from textkiln.encoders.export import export_encoder

    return export_encoder(member.whole(), int8)


def _compare(source: Model, exported: Model, texts: Sequence[str]) -> Agreement:
    texts = source.repaired(texts)
    before, after = (model.encoder.embed(texts, "Checking") for model in (source, exported))
    expected, found = (source.head.probabilities(texts, vectors) for vectors in (before, after))
    return Agreement(
        len(texts),
        float(np.mean(list(map(eq, source.decide(expected, 0), exported.decide(found, 0))))),
        float(np.abs(expected - found).max()),
        float((before * after).sum(axis=1).mean()),
    )


def made_up_texts(model: Model) -> list[str]:
    """Of every length, from the model's own words."""
    rng, words = Random(0), list(model.spelling.word_counts)[:500] or " ".join(SAMPLE_TEXTS).split()
    salads = (" ".join(rng.choices(words, k=k)) for k in (*range(30), model.recipe.max_length))
    found = [
        *SAMPLE_TEXTS,
        *salads,
        *(str(label).replace("_", " ") for label in model.labels[:100]),
    ]
    if model.encoder.reads_pairs:
        return [f"{text}\n{text.rpartition(' ')[2]}" for text in found]
    return found
