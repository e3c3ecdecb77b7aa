"""``textkiln monitor``: estimate the accuracy on some texts, and say what to do about it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln.heads.doubt import unfamiliar
from textkiln.model.model import Model
from textkiln.model.traffic import outlook
from textkiln.monitoring.unknown import scored, unknown_themes
from textkiln.tasks.links import OpenSoftmax

_FEWEST_TO_TRUST = 50
_MUCH_OFF_TOPIC, _LARGE_FALL, _GOOD_ENOUGH = 0.15, 0.05, 0.8
_EXAMPLES = 20


def monitor(model: Model, texts: Sequence[str], repair: bool = True) -> dict[str, Any]:
    """Repeated texts count each time, as they do for the model's users."""
    rows, scores = scored(model, texts, repair)
    trained = model.provenance.get("estimate", {}).get("accuracy")
    found = {"texts": len(rows), "training_estimate": trained} | outlook(model, scores)
    link, familiar = model.head.link, np.ones(len(rows), bool)
    if isinstance(link, OpenSoftmax):
        familiar = ~unfamiliar(link, scores)
    doubts = list(_doubts(model, found))
    order = np.argsort(scores.max(axis=1), kind="stable")
    strangest = dict.fromkeys(texts[rows[at]] for at in order if not familiar[at])
    return found | {
        "unfamiliar_texts": None if found["unfamiliar"] is None else int((~familiar).sum()),
        "trusted": not doubts,
        "doubts": doubts,
        "advice": _advice(found),
        "classes": _mix(model, link(scores)[familiar]),
        "examples": list(strangest)[:_EXAMPLES],
        "themes": [own.to_json() for own in unknown_themes(model, texts, rows, scores)],
    }


def _mix(model: Model, probabilities: np.ndarray) -> list[dict[str, Any]]:
    """Each class's share of these texts and of the training rows; the largest change first."""
    labels, several = model.task.known.labels, model.task.several
    now = model.task.known.likeliest(probabilities[:, : len(labels)], model.own_threshold).sum(0)
    now = (now / max(len(probabilities), 1)).tolist()
    then = model.provenance.get("usual", {}).get("shares")
    then = then and np.divide(then, 1 if several else sum(then)).tolist()
    each = zip(labels, then or [None] * len(labels), now, strict=True)
    mix = [{"label": label, "training": before, "now": share} for label, before, share in each]
    return sorted(mix, key=lambda own: -abs(own["now"] - (own["training"] or 0)))


def _doubts(model: Model, found: dict[str, Any]) -> Iterator[str]:
    if found["texts"] < _FEWEST_TO_TRUST:
        yield f"It rests on only {count(found['texts'], 'text')}."
    if found["unfamiliar"] is None:
        kind = "gives several labels a row" if model.task.several else "is from an earlier release"
        yield f"The model {kind}, and cannot tell unfamiliar texts, so it may be far too high."
    elif "familiarity" not in model.provenance.get("usual", {}):
        yield "The model was never checked on held-out rows, so its confidences are only a guide."
    elif found["off_topic"] > _MUCH_OFF_TOPIC:
        yield "So many texts are unlike the training rows that it may be off by 10 points or more."


def _advice(found: dict[str, Any]) -> str:
    estimate, trained = found["estimated_accuracy"], found["training_estimate"]
    if (found["off_topic"] or 0) > _MUCH_OFF_TOPIC:
        return "Label more of these texts, the unfamiliar ones first: they may need new classes."
    if trained and estimate < trained - _LARGE_FALL:
        return "Label more of these texts: they are harder than the training rows were."
    if estimate < _GOOD_ENOUGH:
        return "Label more texts: many answers are likely wrong, though little has changed."
    if found["unfamiliar"] is None or found["texts"] < _FEWEST_TO_TRUST:
        return "Label a sample of these texts and evaluate it, to be sure."
    return "There is no need to label more: these texts are like the training rows."
