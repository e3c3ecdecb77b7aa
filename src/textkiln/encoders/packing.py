"""Put several texts in each row of a batch, so that the encoder computes no padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Narrow rows are hard to fill exactly; wide ones pay for attention between unrelated texts.
_ROW_WIDTHS = (48, 64, 96)
# The row width at which attention costs about as much as the rest of a small encoder's layer.
_ATTENTION_PARITY = 1000


@dataclass(frozen=True)
class Layout:
    """For each place in a (rows, width) batch: its text, or -1, and its position in that text."""

    text: np.ndarray
    position: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]], lengths: Sequence[int]) -> "Layout":
        text = np.full((len(rows), _width(rows, lengths)), -1)
        position = np.zeros_like(text)
        for row, members in enumerate(rows):
            start = 0
            for member in members:
                end = start + lengths[member]
                text[row, start:end] = member
                position[row, start:end] = np.arange(end - start)
                start = end
        return cls(text, position)

    def places(self) -> np.ndarray:
        """For each text and position, where it is in the flattened batch, or -1."""
        places, filled = np.full((self.text.max() + 1, self.position.max() + 1), -1), self.text >= 0
        places[self.text[filled], self.position[filled]] = np.flatnonzero(filled)
        return places


def packed(lengths: Sequence[int]) -> Layout:
    total, longest = sum(lengths), max(lengths)
    widths = {longest}
    for target in _ROW_WIDTHS:
        rows = max(1, total // max(target, longest))
        widths.add(-(-total // rows))

    def cost(rows: list[list[int]]) -> float:
        width = _width(rows, lengths)
        return len(rows) * width * (1 + width / _ATTENTION_PARITY)

    return Layout.of(min((_fill_rows(lengths, w) for w in sorted(widths)), key=cost), lengths)


def padded(lengths: Sequence[int]) -> Layout:
    return Layout.of([[text] for text in range(len(lengths))], lengths)


def _width(rows: Sequence[Sequence[int]], lengths: Sequence[int]) -> int:
    return max(sum(lengths[text] for text in row) for row in rows)


def _fill_rows(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Start each row with the longest text left, and fill it as fully as the others allow."""
    left = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    rows = []
    while left:
        row = [left.pop(0)]
        room = width - lengths[row[0]]
        # Bit n of sums[i] is set when some of the first i texts have n tokens together.
        sums, within_room = [1], (2 << room) - 1
        for text in left:
            if sums[-1] >> room:
                break
            sums.append((sums[-1] | sums[-1] << lengths[text]) & within_room)
        goal = sums[-1].bit_length() - 1
        for index in reversed(range(len(sums) - 1)):
            if not sums[index] >> goal & 1:
                goal -= lengths[left[index]]
                row.append(left.pop(index))
        rows.append(row)
    return rows
