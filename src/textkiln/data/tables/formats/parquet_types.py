"""Find a Parquet type that holds every value of a column unchanged.

Arrow's own guess would cut the time off dates that follow a plain one, and round long integers.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from textkiln.data.tables.values import TypedNumber

_DEEPEST, _MOST_KEYS = 20, 1000
_PLAIN = {str: "string", bool: "bool", bytes: "binary", date: "date32", time: "time64[us]"}
_PLAIN |= {datetime: "timestamp[us]", timedelta: "duration[us]"}


class Kind:
    """What has been seen in a column, or at one place in its lists and objects."""

    def __init__(self, depth: int = 0) -> None:
        self._depth, self._seen = depth, set[type]()
        self._inner: dict[str | None, Kind] = defaultdict(lambda: Kind(depth + 1))
        self._digits = self._scale = 0  # before and after the point
        self._fits_integer = self._fits_float = self._fits_decimal = True

    def see(self, values: Iterable[Any]) -> None:
        for value in values:
            kind = type(value)
            if kind in (int, float, TypedNumber, Decimal):
                self._see_number(value)
            elif kind in (list, dict) and self._depth < _DEEPEST:
                self._seen.add(kind)
                for key, items in [(None, value)] if kind is list else value.items():
                    self._inner[key].see(items if kind is list else [items])
            elif value is not None:
                plain = kind in _PLAIN and not getattr(value, "tzinfo", None)
                self._seen.add(kind if plain else object)

    def _see_number(self, value: Any) -> None:
        self._seen.add(float)
        self._fits_integer &= type(value) is int and -(2**63) <= value < 2**63
        try:
            number = _decimal(value)
        except InvalidOperation:  # an exponent of twenty digits
            self._seen.add(object)
            return
        if not number.is_finite():
            self._fits_decimal = False
            return
        self._digits = max(self._digits, number.adjusted() + 1)
        self._scale = max(self._scale, -int(number.as_tuple().exponent))
        if type(value) is TypedNumber:
            self._fits_float &= value.is_exact
        elif type(value) is not float:
            self._fits_float &= type(value) is int and abs(value) <= 2**53

    def arrow_type(self, arrow: Any) -> Any:
        """None if there is no such type."""
        seen = self._seen - {date} if datetime in self._seen else self._seen
        if len(seen) != 1:
            return None if seen else arrow.null()
        (kind,) = seen
        if kind is float:
            if self._fits_integer or self._fits_float:
                return arrow.int64() if self._fits_integer else arrow.float64()
            digits = self._digits + self._scale
            if not self._fits_decimal or digits > 76:
                return None
            return (arrow.decimal128 if digits <= 38 else arrow.decimal256)(digits, self._scale)
        inner = {key: own.arrow_type(arrow) for key, own in self._inner.items()}
        if any(own is None for own in inner.values()):
            return None
        if kind in (list, dict) and 0 < len(inner) <= _MOST_KEYS:
            return arrow.list_(inner[None]) if kind is list else arrow.struct(inner)
        return arrow.type_for_alias(_PLAIN[kind]) if kind in _PLAIN else None

    def fitted(self, value: Any) -> Any:
        """A value that was seen, as Arrow takes it for the column's type."""
        kind = type(value)
        if kind is list:
            return list(map(self._inner[None].fitted, value))
        if kind is dict:
            return {key: self._inner[key].fitted(item) for key, item in value.items()}
        if kind is date and datetime in self._seen:
            return datetime.combine(value, time())
        if value is None or self._fits_integer:
            return value
        return float(value) if self._fits_float else _decimal(value)


def _decimal(value: Any) -> Decimal:
    return Decimal(value.typed if type(value) is TypedNumber else str(value))
