"""Fit values of any size into a secure sum, which has one range and one grid for all.

A regression's loss and bias, or a batch norm's variance, can be far above the range that suits
weights. They are few, so each travels as several digits in that range, and keeps the fine grid.
"""

import numpy as np

from textkiln.federated.backend import SMALL_ARRAY, WHOLE_NUMBERS, Form
from textkiln.federated.weights import Weights

_DIGITS = 3
_BASE = WHOLE_NUMBERS  # the steps of a secure sum's grid, from 0 to its bound


def to_vector(arrays: Weights, bound: float, wide: bool) -> np.ndarray:
    """What a site puts into the sum."""
    ordered = (arrays[name] for name in sorted(arrays))
    with np.errstate(invalid="ignore"):  # What is not finite stays so, and is refused later.
        pieces = [_digits(a, bound) if _count(a, wide) > 1 else a for a in ordered]
    return np.concatenate([piece.ravel() for piece in pieces], dtype=np.float64)


def length(form: Form) -> int:
    return sum(array.size * _count(array, form.wide) for array in form.like.values())


def from_vector(total: np.ndarray, form: Form) -> Weights:
    """From the sum of the sites' vectors to the sums of their arrays."""
    sums = {}
    for name, like in sorted(form.like.items()):
        count = _count(like, form.wide)
        piece, total = np.split(total, [count * like.size])
        *lower, value = piece.reshape(count, *like.shape)
        for digit in reversed(lower):
            value = np.round(value * _BASE / form.bound) * form.bound + digit
        sums[name] = np.asarray(value)
    return sums


def _digits(values: np.ndarray, bound: float) -> np.ndarray:
    found, rest = [], values.astype(np.float64)
    for _ in range(_DIGITS - 1):
        carried = np.round(rest / bound)
        found.append(rest - carried * bound)
        rest = carried * bound / _BASE  # It lies on the grid, so it is summed exactly.
    return np.stack([*found, rest])


def _count(array: np.ndarray, wide: bool) -> int:
    return _DIGITS if wide and array.size <= SMALL_ARRAY else 1
