"""The features that sites summarise: no text or word list leaves a site."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from textkiln.encoders.base import Encoder
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.errors import require
from textkiln.federated.summary import Summary
from textkiln.heads.head import BLAS, Waves
from textkiln.progress import log
from textkiln.tables.labelled import count, some

_WAVES_PER_DIMENSION = 4
_MAX_WAVES = 1536
_SHARPNESS = 1.7
_ROWS_PER_BLOCK = 2048


def sharpness_for(encoder: Encoder) -> float:
    """Sites must agree on the features without seeing each other's data, hence the samples."""
    spread = max(float(encoder.embed(SAMPLE_TEXTS).var(axis=0, ddof=1).sum()), 0.005)
    # Coarse steps, so that machines whose arithmetic differs slightly get the same value.
    return round(_SHARPNESS * 1.25 ** -round(math.log(spread, 1.25)), 3)


def no_waves(width: int) -> Waves:
    """The embedding alone. Noise grows with the features, so private summaries use only these."""
    return Waves(np.zeros((0, width), np.float32), 0.0)


@cache
def waves_at(width: int, sharpness: float) -> Waves:
    """Orthogonal random directions (Yu et al. 2016). RandomState's stream never changes."""
    rng = np.random.RandomState(0)
    wanted = min(_WAVES_PER_DIMENSION * width, _MAX_WAVES)
    blocks = []
    for _ in range(math.ceil(wanted / width)):
        directions, triangle = np.linalg.qr(rng.standard_normal((width, width)))
        lengths = np.sqrt(rng.chisquare(width, (width, 1)))
        blocks.append(directions * np.sign(triangle.diagonal()) * lengths)
    return Waves(np.vstack(blocks)[:wanted].astype(np.float32), sharpness)


def summarize(waves: Waves, embeddings: np.ndarray, labels: Sequence[str]) -> Summary:
    blocks = (slice(at, at + _ROWS_PER_BLOCK) for at in range(0, len(labels), _ROWS_PER_BLOCK))
    # The last digits depend on the threads, and fine-tuning would magnify the difference.
    with BLAS.limit(limits=1):
        return Summary.of((waves(embeddings[block]), labels[block]) for block in blocks)


def rows_to_share(labels: Sequence[str], min_class_rows: int, site: str) -> np.ndarray:
    """Leave out small classes, whose mean embedding would say too much about single rows."""
    sizes = Counter(labels)
    if small := sorted(label for label, size in sizes.items() if size < min_class_rows):
        log.warning(
            "%s leaves out %s in classes with fewer than %d rows (%s). --min-class-rows sets that.",
            site,
            count(sum(sizes[label] for label in small), "row"),
            min_class_rows,
            some([repr(label) for label in small]),
        )
    rows = np.flatnonzero([sizes[label] >= min_class_rows for label in labels])
    require(len(rows), f"{site} has no class with {min_class_rows} rows. Lower --min-class-rows.")
    return rows
