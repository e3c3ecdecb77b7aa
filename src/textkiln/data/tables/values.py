"""The values that typed formats hold, as text for the formats that cannot hold them."""

import json
import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from textkiln.errors import InputError

_DEEPEST = 100  # Python follows lists and objects by recursion.
_encode = json.JSONEncoder(ensure_ascii=False).encode


class TypedNumber(float):
    """A number that remembers how it was typed, since 1.10 and 1.1 are different labels."""

    def __init__(self, typed: str) -> None:
        self.typed = typed

    @property
    def is_exact(self) -> bool:
        """Whether it is a float, as some program prints one, and has no further digits."""
        with suppress(InvalidOperation):  # an exponent of twenty digits
            printed = (Decimal(form % self) for form in ("%r", "%.17g", "%.18e"))
            return Decimal(self.typed) in printed
        return False


def value_of(cell: Any) -> Any:
    return getattr(cell, "value", cell)


def value_text(value: Any) -> str:
    """Missing values and NaN are empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple | dict):
        return json_text(value)
    if isinstance(value, TypedNumber):
        return value.typed
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # pandas makes floats of whole numbers when one is missing.
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def json_text(value: Any, depth: int = 0) -> str:
    """Numbers keep every digit. NaN is null, and what else JSON lacks becomes a string."""
    if depth > _DEEPEST:
        raise InputError(f"A value has lists or objects nested over {_DEEPEST} deep. Flatten it.")
    if isinstance(value, dict):
        pairs = (f"{_encode(key)}: {json_text(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(json_text(item, depth + 1) for item in value)}]"
    if isinstance(value, str):
        return _encode(value)
    if isinstance(value, TypedNumber | Decimal):
        return value_text(value)
    if value is None or value != value:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return str(value)
    return _encode(value_text(value))
