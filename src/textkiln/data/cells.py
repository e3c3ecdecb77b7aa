"""A row whose text is in several columns."""

from collections.abc import Sequence
from typing import Self


class Cells(str):
    """A row's text columns joined by line breaks, which remembers them."""

    __slots__ = ("cells",)
    cells: tuple[str, ...]

    def __new__(cls, cells: Sequence[str]) -> Self:
        text = super().__new__(cls, "\n".join(cell for cell in cells if cell.strip()))
        text.cells = tuple(map(str, cells))
        return text

    def __getnewargs__(self) -> tuple[tuple[str, ...]]:  # type: ignore[override]
        return (self.cells,)


def cells_of(text: str) -> tuple[str, ...]:
    return text.cells if isinstance(text, Cells) else (text,)


def has_two_columns(texts: Sequence[str]) -> bool:
    return bool(texts) and all(len(cells_of(text)) == 2 for text in texts)
