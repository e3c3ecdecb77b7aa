"""Where the bar lies below which a text counts as unfamiliar, and how many of some texts are.

The figures suit classes that were left out of several public sets, and texts from other sets.
"""

from dataclasses import replace

import numpy as np

from textkiln.tasks.links import STRICT, OpenSoftmax

TYPICAL = 0.7  # a best score, for when no row can be held out
USUAL_FAMILIARITY = 0.8  # of texts that have a class, likewise
OFF_TOPIC = 0.4  # the share that a model with an "other" class expects, until traffic shows it
_BAR, _WIDTH = 0.65, 0.2  # as shares of a typical best score
_TYPICAL_RANGE = (0.1, 0.9)  # Rows that score higher are more alike than real texts will be.
_ABOVE_LOW = 1.6
_COSINE_BAR, _COSINE_WIDTH = 0.1, 0.05  # of the way from an unrelated text to a perfect match
_FAMILIARITY_OF_OFF_TOPIC = 0.15
_LOW_SHARE = 0.2  # of held-out rows, whose scores are too low to tell them from off-topic texts


def open_link(
    typical: float, temperature: float, low: float = np.inf, other: bool = False
) -> OpenSoftmax:
    """From the best scores of new texts that have a class: a `typical` one, and a `low` one.

    With classes of tone or form those scores vary widely, which lowers the bar.
    """
    typical = float(np.clip(typical, *_TYPICAL_RANGE))
    bar = max(min(_BAR * typical, _ABOVE_LOW * low), 0.0)
    return _for_use(OpenSoftmax(temperature, bar, _WIDTH * typical, other))


def cosine_link(strangers: np.ndarray, temperature: float, other: bool = False) -> OpenSoftmax:
    """For scores that are cosines, with no rows to go by but these scores of unrelated texts."""
    level = float(np.median(strangers.max(axis=1)))
    room = max(1 - level, 0.01)
    bar = level + _COSINE_BAR * room
    return _for_use(OpenSoftmax(temperature, bar, _COSINE_WIDTH * room, other))


def _for_use(link: OpenSoftmax) -> OpenSoftmax:
    """A wrong "other" loses an answer, which a low confidence does not."""
    return link.expecting(OFF_TOPIC) if link.other else link


def mean_familiarity(link: OpenSoftmax, scores: np.ndarray) -> float:
    """On a scale that does not depend on what the link expects."""
    return float(link.expecting(STRICT).familiarity(scores).mean())


def off_topic_share(link: OpenSoftmax, scores: np.ndarray, usual: float) -> float:
    """From how far these texts' mean familiarity falls short of held-out rows' `usual` one."""
    fall = usual - mean_familiarity(link, scores)
    return float(np.clip(fall / max(usual - _FAMILIARITY_OF_OFF_TOPIC, 0.1), 0, 1))


def suited_to(link: OpenSoftmax, scores: np.ndarray, held_out: np.ndarray) -> OpenSoftmax:
    """For traffic with these `scores`, from those of `held_out` rows that have a class.

    Bayes' rule is too lenient where off-topic texts score well. Counting the texts that fall short
    of the held-out ones is too strict where traffic is worded in new ways. The bar goes midway.
    """
    usual = mean_familiarity(link, held_out) if len(held_out) else USUAL_FAMILIARITY
    link, best = link.expecting(off_topic_share(link, scores, usual)), scores.max(axis=1)
    if not len(held_out):
        return link
    passing = np.mean(best > np.quantile(held_out.max(axis=1), _LOW_SHARE)) / (1 - _LOW_SHARE)
    step = (np.quantile(best, np.clip(1 - passing, 0, 0.9)) - link.centre) / 2 / link.width
    return link.expecting(1 / (1 + (1 / link.off_topic - 1) * np.exp(-step)))


def unfamiliar(link: OpenSoftmax, scores: np.ndarray) -> np.ndarray:
    return link.expecting(OFF_TOPIC).familiarity(scores) < 0.5


def carried_over(link: OpenSoftmax, before: np.ndarray, after: np.ndarray) -> OpenSoftmax:
    """For another head, whose scores of the same texts are `after` in place of `before`."""
    old, new = before.max(axis=1), after.max(axis=1)
    scale = float(new.std() / old.std()) if min(old.std(), new.std()) > 1e-6 else 1.0
    centre = float(new.mean() + scale * (link.centre - old.mean()))
    return replace(link, centre=centre, width=scale * link.width)
