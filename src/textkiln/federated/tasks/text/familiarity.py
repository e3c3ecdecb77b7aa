"""What tells a federated head that a text is unfamiliar. It all follows from the run's totals."""

from dataclasses import replace

import numpy as np

from textkiln.data.duplicates import FEWEST_ROWS
from textkiln.federated.weights import Weights
from textkiln.heads import doubt
from textkiln.heads.class_means import LEAST_SPREAD
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.nearness import Nearness
from textkiln.tasks.links import OpenSoftmax

_ONE_TEXT = 0.05  # A class with less than this share of all rows' spread is one text, repeated.
_OFF_TOPIC = 0.45  # Sums overrate a new row's best score, so the bar is lenient.


def ridge_arrays(counts: np.ndarray, sums: np.ndarray, error: float) -> Weights:
    """From each class's sum of embeddings. A mean of too few texts would give them away."""
    means, centre = sums / counts[:, None].clip(min=1e-3), sums.sum(axis=0) / counts.sum()
    spread, within = _spread(centre), 1 - np.square(means).sum(axis=1)
    kept = (counts.round(2) >= FEWEST_ROWS) & (within > _ONE_TEXT * spread)
    # A new row lies further from its class's mean than the rows that made the mean.
    distances = np.where(kept, within * (counts + 1) / (counts - 1).clip(min=1), spread)
    means = means[kept] if kept.all() else np.vstack([means[kept], centre])
    nearness = Nearness(means, spread).at(np.average(distances, weights=counts.clip(min=0)))
    found = {"means": means, "spread": spread, "typical": 1 - error + nearness}
    found["sizes"] = counts * kept  # of the classes that have a mean
    return {name: np.asarray(array, np.float32) for name, array in found.items()}


def doubting(head: Head, arrays: Weights) -> Head:
    """A head that was solved without these arrays stays as it is."""
    classes, temperature = arrays["weights"].shape[1], head.link.temperature
    if "typical" in arrays:
        nearness = Nearness(arrays["means"], arrays["spread"].item())
        link = _link(arrays["typical"].item(), classes, temperature)
        if "off_topic" in arrays:
            share = max(arrays["off_topic"].item(), doubt.OFF_TOPIC)
            link = replace(link, other=True).expecting(share)
        return replace(head.plus(nearness), link=link)
    if "lead" not in arrays:
        return head
    # Logits are scaled as a ridge head's scores are, but for those adding up to 1 and these to 0.
    scale = (doubt.TYPICAL - 1 / classes) / max(arrays["lead"].item(), 0.01)
    terms = [Term(own, scale * (w - w.mean(axis=1, keepdims=True))) for own, w in head.terms]
    link = _link(doubt.TYPICAL, classes, scale * temperature)
    head = Head(terms, replace(link, centre=link.centre - 1 / classes))
    return head.plus(Nearness(arrays["centre"][None], _spread(arrays["centre"])))


def _link(typical: float, classes: int, temperature: float) -> OpenSoftmax:
    """Sums show no low score. It is lower with few classes, which tend to be of tone or form."""
    return doubt.open_link(typical * (1 - 1 / classes), temperature).expecting(_OFF_TOPIC)


def _spread(centre: np.ndarray) -> float:
    return max(1 - float(centre @ centre), LEAST_SPREAD)
