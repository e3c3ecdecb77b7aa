"""A federated head's link, from how heads on the sites' own rows do on rows that they leave out.

Each site sends the loss of every link in a grid, so calibration needs no second exchange.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from textkiln.federated.tasks.text.unseen import Own
from textkiln.tasks.links import Link, Sigmoid, Softmax

_MOST_SCORES = 100_000
_WORST_LOSS = 5.0  # for each row, or for each of its labels
_ROWS_WORTH_A_GUESS = 2


@cache
def grid(several: bool) -> Sequence[Link]:
    """A softmax's temperature is given times the logarithm of 1 more than its classes."""
    if not several:
        return [Softmax(own) for own in np.geomspace(0.05, 2, 80).tolist()]
    temperatures, centres = np.geomspace(0.02, 0.4, 24).tolist(), np.linspace(0.2, 0.6, 11).tolist()
    return [Sigmoid(own, centre) for own in temperatures for centre in centres]


def losses(own: Own, several: bool) -> np.ndarray:
    """Over the site's own labels. Rows that leave none of their class to learn from say nothing."""
    matrix = own.matrix[:, own.matrix.any(axis=0)]
    rows = np.flatnonzero(several | (matrix @ (matrix.sum(axis=0) > 1)))
    if not (len(rows) and matrix.shape[1] > (not several)):
        return np.zeros(len(grid(several)))
    rows = rows[:: 1 + len(rows) * matrix.shape[1] // _MOST_SCORES]
    scores, matrix = own.alone()[np.ix_(rows, own.matrix.any(axis=0))], matrix[rows]
    found = [_for(link, matrix.shape[1]).loss(scores, matrix) for link in grid(several)]
    worst = _WORST_LOSS * (matrix.shape[1] if several else 1)
    return np.minimum(np.array(found) / worst, len(rows))


def link_for(total: np.ndarray, several: bool, classes: int, error: float) -> Link:
    """It leans a little to a guess, which is all there is where no site could hold rows out."""
    guess = Sigmoid(0.068, 0.4) if several else Softmax(0.55 * math.sqrt(error))
    if not total.any():
        return _for(guess, classes)
    links = grid(several)
    leaning = np.square([math.log(own.temperature / guess.temperature) for own in links])
    weight = _ROWS_WORTH_A_GUESS / _WORST_LOSS / (classes if several else 1)
    return _for(links[int(np.argmin(total + weight * leaning))], classes)


def _for(link: Link, classes: int) -> Link:
    return Softmax(link.temperature / math.log(classes + 1)) if link.exclusive else link
