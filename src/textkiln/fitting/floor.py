"""The least that can be said of a model whose encoder may know the rows and has no stand-in."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from textkiln.encoders.remembering import Remembering
from textkiln.fitting.estimate import assess
from textkiln.fitting.rows import Rows
from textkiln.fitting.start import scored
from textkiln.model.model import Model


class _Blind(Remembering):
    """Gives each text a random vector, so that a head has only the n-grams to go by."""

    def remember(self, texts: Iterable[str], title: str | None = None) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self.vectors]
        drawn = np.random.default_rng(len(self.vectors)).normal(size=(len(new), self.width))
        drawn /= np.linalg.norm(drawn, axis=1, keepdims=True)
        self.vectors.update(zip(new, drawn.astype(np.float32), strict=True))


def with_a_floor(model: Model, rows: Rows) -> Model:
    """Only the estimate comes from those scores, which say nothing of the model's confidences."""
    held_out = scored(rows, _Blind(model.encoder))[1]
    blind = replace(model, head=replace(model.head, link=held_out.link(rows)))
    found = assess(blind, held_out[~np.isin(held_out.rows, rows.stand_ins)], rows).provenance
    if not (estimate := found.get("estimate")):
        return model
    return model.noting({"estimate": estimate | {"interval": [estimate["interval"][0], 1.0]}})
