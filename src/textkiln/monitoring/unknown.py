"""What the texts that a model knows least are about."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from textkiln._support.chunks import chunks
from textkiln._support.progress import log, progress
from textkiln.encoders.remembering import Remembering
from textkiln.heads.doubt import unfamiliar
from textkiln.model.model import CHUNK, Model
from textkiln.tasks.links import OpenSoftmax
from textkiln.themes.finding import FEWEST_TEXTS, Theme, find_themes
from textkiln.themes.grouping import unit

MAX_TEXTS = 20_000  # More would move no share by as much as a point.
# A new class that is near to a known one is seldom unfamiliar, but is among the least familiar.
_LEAST_FAMILIAR = 0.2
_TEXTS_FOR_A_MEAN = 300


def scored(model: Model, texts: Sequence[str], repair: bool) -> tuple[list[int], np.ndarray]:
    """The rows that are not blank, or a random sample of them, and their scores."""
    rows, parts = [row for row, text in enumerate(texts) if text.strip()], []
    if len(rows) > MAX_TEXTS:
        log.info("Using a random %s of %s texts.", f"{MAX_TEXTS:,}", f"{len(rows):,}")
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_TEXTS]).tolist()
    with progress("Predicting", len(rows)) as advance:
        for chunk in chunks([texts[row] for row in rows], len, *CHUNK):
            parts.append(model.scores(chunk, repair))
            advance(len(chunk))
    return rows, np.vstack(parts)


def unknown_themes(
    model: Model, texts: Sequence[str], rows: list[int], scores: np.ndarray
) -> list[Theme]:
    """The likeliest to be a new class first. The `scores` are of those `rows`."""
    link, count = model.head.link, round(_LEAST_FAMILIAR * len(rows))
    if isinstance(link, OpenSoftmax):
        doubts, count = 1 - link.familiarity(scores), max(count, unfamiliar(link, scores).sum())
    else:
        doubts = 1 - model.confidences(link(scores))
    if count < FEWEST_TEXTS:
        return []
    least = np.argsort(-doubts, kind="stable")[:count]
    encoder, own = Remembering(model.encoder), [texts[rows[at]] for at in least]
    mean = model.encoder.embed([texts[row] for row in rows[:: 1 + len(rows) // _TEXTS_FOR_A_MEAN]])
    mean = mean.mean(axis=0)

    def promise(theme: Theme) -> float:
        """A class's texts are alike, where odd texts have only their oddness in common."""
        vectors = unit(encoder.embed([own[at] for at in theme.rows]) - mean)
        return float(doubts[least[theme.rows]].sum() * np.linalg.norm(vectors.mean(axis=0)) ** 4)

    themes = sorted(find_themes(own, encoder.embed), key=promise, reverse=True)
    return [replace(t, rows=sorted(rows[at] for at in least[t.rows])) for t in themes]
