"""What a sheet can hold, and how it stores a value."""

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from textkiln.data.tables.values import TypedNumber, value_of

FIRST_SHEET = "Sheet1"
SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767
DATE, DATE_AND_TIME, _TIME, _DURATION = 14, 22, 21, 46  # the number formats that are built in
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_TRUE_DAY = 61  # Before it, spreadsheets count a leap day that 1900 did not have.


def sheet_value(cell: Any) -> tuple[bool | float | str, int | None]:
    """What a sheet stores, and the number format of a date. What it cannot hold is text."""
    value = value_of(cell)
    if isinstance(value, bool):
        return value, None
    if isinstance(value, int | float | Decimal) and _fits(value):
        return float(value), None
    if isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None):
        span, form = _since_day_zero(value)
        days = span / timedelta(days=1)
        earliest = _FIRST_TRUE_DAY if isinstance(value, date) else 0
        if days >= earliest and not span % timedelta(milliseconds=1):
            return days, form
    return "" if cell is None else str(cell), None


def _fits(number: float | Decimal) -> bool:
    if isinstance(number, float):
        return number.is_exact if isinstance(number, TypedNumber) else math.isfinite(number)
    # A spreadsheet shows 15 digits, and would spoil a longer id when it is saved.
    return abs(number) < 10**15 and number == Decimal(f"{float(number):.15g}")


def _since_day_zero(value: date | time | timedelta) -> tuple[timedelta, int]:
    if isinstance(value, timedelta):
        return value, _DURATION
    if isinstance(value, time):
        return datetime.combine(_DAY_ZERO, value) - _DAY_ZERO, _TIME
    if isinstance(value, datetime):  # perhaps of pandas, whose spans end at 292 years
        plain = datetime.combine(value.date(), value.time())
        finer = timedelta(microseconds=bool(getattr(value, "nanosecond", 0)))
        return plain + finer - _DAY_ZERO, DATE_AND_TIME
    return value - _DAY_ZERO.date(), DATE
