"""Numbers and lists as a message words them."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[object], separator: str = ", ", limit: int = 5) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(str(item)[:120] for item in items[:limit]) + more
