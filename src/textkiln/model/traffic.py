"""How a model is likely doing on texts that have no labels."""

from typing import Any

import numpy as np

from textkiln.heads import doubt
from textkiln.model.model import Model
from textkiln.tasks.links import OpenSoftmax


def outlook(model: Model, scores: np.ndarray) -> dict[str, Any]:
    """The shares of right answers, of unfamiliar texts, and of texts that fit no class."""
    link = model.head.link
    chances = model.confidences(probabilities := link(scores))
    if not isinstance(link, OpenSoftmax):
        return {"estimated_accuracy": float(chances.mean()), "unfamiliar": None, "off_topic": None}
    usual = model.provenance.get("usual", {}).get("familiarity", doubt.USUAL_FAMILIARITY)
    share = doubt.off_topic_share(link, scores, usual)
    has_class = link.expecting(share).familiarity(scores)
    is_other = probabilities.argmax(axis=1) == scores.shape[1]
    right = np.where(is_other, 1 - has_class, has_class * link.closed(scores).max(axis=1))
    return {
        "estimated_accuracy": float(right.mean()),
        "unfamiliar": float(doubt.unfamiliar(link, scores).mean()),
        "off_topic": share,
    }
