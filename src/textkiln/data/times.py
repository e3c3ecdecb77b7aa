"""Put a column of dates, times or numbers in order."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from textkiln.errors import InputError, require

_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d\d")
_MISSING_PARTS = datetime(2000, 1, 1)


def read_times(values: Sequence[Any]) -> np.ndarray:
    """Numbers that sort as the values do. A time with no zone counts as UTC."""
    texts = [value.isoformat() if isinstance(value, date) else str(value) for value in values]
    distinct = list(dict.fromkeys(texts))
    if all(map(_is_number, distinct)):
        return np.array(list(map(float, texts)))
    day_first = _day_first(distinct)
    seconds = {text: _seconds(text, day_first) for text in distinct}
    return np.array([seconds[text] for text in texts])


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _day_first(texts: list[str]) -> bool:
    found = list(filter(None, map(_DAY_AND_MONTH.match, texts)))
    first = any(int(own[1]) > 12 or own[2] == "." for own in found)
    second = any(int(own[3]) > 12 for own in found)
    one_part_varies = min(len({int(own[part]) for own in found}) for part in (1, 3)) < 2
    if found:
        require(
            first != second or (one_part_varies and not first),
            f"Cannot tell the day from the month in dates such as {found[0].string!r}. "
            "Write them as YYYY-MM-DD.",
        )
    return first


def _seconds(text: str, day_first: bool) -> float:
    from dateutil.parser import parse

    day_first = day_first and bool(_DAY_AND_MONTH.match(text))  # or YYYY-MM-DD would be swapped
    try:
        moment = parse(text, default=_MISSING_PARTS, dayfirst=day_first)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError) as error:
        message = f"{text[:60]!r} is no date, time or number. Write it as YYYY-MM-DD HH:MM."
        raise InputError(message) from error
