"""Cut an over-long record into pieces that an engine can take."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from textkiln.errors import InputError, first_line

MAX_PIECE_CHARACTERS = 10_000
SENTENCE_END = r"""(?:[.!?…]["'”’)\]]*(?=\s)|[。！？][”’」』）]*)"""

_BOUNDARIES = (re.compile(SENTENCE_END), re.compile(r"\S(?=\s)"))
_TOKEN = re.compile(r"\w+|[^\w\s]")
_NEXT_CHARACTER = re.compile(r"\S")

# Says how many of a text's first characters fit the budget.
Budget = Callable[[str], int]


def token_budget(max_tokens: int | None, tokenizer: str | None) -> Budget:
    if max_tokens is None:
        return len
    if tokenizer is None:
        return lambda text: next(
            (token.start() for token in islice(_TOKEN.finditer(text), max_tokens, None)), len(text)
        )
    from tokenizers import Tokenizer

    try:
        file = Path(tokenizer) / "tokenizer.json"
        counter = (
            Tokenizer.from_file(str(file))
            if file.exists()
            else Tokenizer.from_pretrained(tokenizer)
        )
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"Cannot load the tokenizer {tokenizer!r}: {first_line(error)}") from error
    counter.no_truncation()
    counter.no_padding()

    def fitting(text: str) -> int:
        offsets = counter.encode(text, add_special_tokens=False).offsets
        return offsets[max_tokens][0] if len(offsets) > max_tokens else len(text)

    return fitting


def pieces(text: str, budget: Budget) -> Iterator[tuple[int, int]]:
    """Spans that cover every non-space character, ending at a sentence's end, or else at a space.

    A run without spaces is kept whole even over the budget, up to the limit of a piece.
    """
    position = 0
    while found := _NEXT_CHARACTER.search(text, position):
        start = found.start()
        window = text[start : start + MAX_PIECE_CHARACTERS + 1]
        room = min(budget(window), MAX_PIECE_CHARACTERS)
        length = len(window) if room == len(window) else _cut(window, room)
        position = start + length
        yield start, start + len(window[:length].rstrip())


def _cut(window: str, room: int) -> int:
    for boundary in _BOUNDARIES:
        ends = [m.end() for m in boundary.finditer(window, 0, room + 1) if m.end() <= room]
        if ends:
            return ends[-1]
    if window[: room + 1].isascii():  # a URL or the like, rather than an unspaced script
        return min(len(window.split(maxsplit=1)[0]), MAX_PIECE_CHARACTERS)
    return max(room, 1)
