"""Cut a stream into lists of a bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def chunks(
    items: Iterable[Item], size: Callable[[Item], int], enough: int, most_items: float = math.inf
) -> Iterator[list[Item]]:
    """Each list ends with the item that brings its size to `enough`; an empty item counts as 1."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += size(item) + 1
        if total >= enough or len(chunk) >= most_items:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
