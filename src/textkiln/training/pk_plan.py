"""Lay out one epoch of P x K batches with array operations."""

import numpy as np


def plan_epoch(
    classes: np.ndarray,
    shape: tuple[int, int, int],
    power: float,
    rng: np.random.Generator,
    shuffle_rows: bool = True,
) -> np.ndarray:
    """Row numbers, for a `shape` of (batches, P, K). A class's weight is its size to a `power`."""
    sizes, (batches, per_batch, per_class) = np.bincount(classes), shape
    class_plan = _plan_classes(sizes**power, batches, per_batch, rng)
    return _plan_rows(classes, sizes, class_plan, per_class, rng if shuffle_rows else None)


def _plan_classes(
    weights: np.ndarray, batches: int, classes_per_batch: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a (batches, P) array of class numbers, distinct within each batch."""
    order = rng.permutation(len(weights))
    turns = _turns(weights[order], batches, classes_per_batch, rng)
    # Cut into P columns of one turn a batch. A class has at most `batches` turns, so it reaches
    # into two columns at most, and only there could it meet itself.
    columns = np.repeat(order, turns).reshape(classes_per_batch, batches)
    plan = np.empty_like(columns)
    for index, column in enumerate(columns):
        places = rng.permutation(batches)
        if index:
            free = np.flatnonzero(plan[index - 1, places] != column[0])
            carried_over = free[: np.count_nonzero(column == column[0])]
            places = np.concatenate([places[carried_over], np.delete(places, carried_over)])
        plan[index, places] = column
    return plan.T


def _turns(
    weights: np.ndarray, batches: int, classes_per_batch: int, rng: np.random.Generator
) -> np.ndarray:
    """Share the epoch's turns by weight, at most one a batch, rounding without bias."""
    total = batches * classes_per_batch
    shares = weights * (total / weights.sum())
    capped = np.zeros(len(weights), dtype=bool)
    while (over := shares > batches).any():
        capped |= over
        shares[capped] = batches
        if not capped.all():
            left = total - batches * capped.sum()
            shares[~capped] = weights[~capped] * (left / weights[~capped].sum())
    turns = np.floor(shares + 1e-9).astype(np.int64)
    if spare := total - turns.sum():
        # Keys of exponential draws pick without replacement, in proportion to the remainders.
        keys = np.maximum(shares - turns, 0) / rng.exponential(size=len(turns))
        turns[np.argpartition(-keys, spare - 1)[:spare]] += 1
    return turns


def _plan_rows(
    classes: np.ndarray,
    sizes: np.ndarray,
    class_plan: np.ndarray,
    samples_per_class: int,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Give each turn its class's next K rows, going round the class in one order."""
    rows_by_class = _order(classes, rng)
    turns = class_plan.ravel()
    counts = np.bincount(turns, minlength=len(sizes))
    # Worked out class by class and scattered once, since random access is what costs at scale.
    earlier_turns = np.arange(len(turns)) - np.repeat(_starts(counts), counts)
    places = earlier_turns[:, None] * samples_per_class + np.arange(samples_per_class)
    places %= np.repeat(sizes, counts)[:, None]
    places += np.repeat(_starts(sizes), counts)[:, None]
    rows = np.empty_like(places)
    rows[_order(turns)] = rows_by_class[places]
    return rows.reshape(len(class_plan), -1)


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def _order(numbers: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """An argsort with ties in order, or shuffled by `rng`.

    Sorting plain (number, random bits, position) keys is several times faster than argsort.
    """
    position_bits = len(numbers).bit_length()
    spare_bits = 63 - position_bits - int(numbers.max()).bit_length()
    keys = numbers << spare_bits
    if rng is not None:
        keys |= rng.integers(1 << spare_bits, size=len(numbers))
    keys <<= position_bits
    keys |= np.arange(len(numbers))
    keys.sort()
    keys &= (1 << position_bits) - 1
    return keys
