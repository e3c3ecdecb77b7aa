"""Fit values of any size into a secure sum, which has one range and one grid for all.

A regression's loss and bias, or a batch norm's variance, can be far above the range that suits
weights. They are few, so each travels as several digits in that range, and keeps the fine grid.
"""

import numpy as np

from textkiln.federated.plan import Plan
from textkiln.federated.weights import Weights

_DIGITS = 3
_BASE = 2.0**29  # the steps of a secure sum's grid, from 0 to its bound
_SMALL_ARRAY = 10_000


def buffer_scale(plan: Plan, buffer: np.ndarray) -> float:
    """Counters and variances change by far more than weights do."""
    return 1 if _is_wide(plan, buffer) else 2.0**-12


def widened(plan: Plan, arrays: Weights, bound: float) -> Weights:
    """Small arrays gain a first axis, of digits that are each within `bound`."""

    def digits(values: np.ndarray) -> np.ndarray:
        found, rest = [], values.astype(np.float64)
        for _ in range(_DIGITS - 1):
            carried = np.round(rest / bound)
            found.append(rest - carried * bound)
            rest = carried * bound / _BASE  # It lies on the grid, so it is summed exactly.
        return np.stack([*found, rest])

    with np.errstate(invalid="ignore"):  # What is not finite stays so, and is refused later.
        return {name: digits(a) if _is_wide(plan, a) else a for name, a in arrays.items()}


def narrowed(plan: Plan, sums: Weights, like: Weights, bound: float) -> Weights:
    """From the sum of widened arrays to the sum of the arrays, which are shaped `like` these."""

    def value(digits: np.ndarray) -> np.ndarray:
        total = digits[-1]
        for digit in digits[-2::-1]:
            total = np.round(total * _BASE / bound) * bound + digit
        return np.asarray(total)

    return {name: value(a) if _is_wide(plan, like[name]) else a for name, a in sums.items()}


def _is_wide(plan: Plan, array: np.ndarray) -> bool:
    return plan.wide_sums and array.size <= _SMALL_ARRAY
