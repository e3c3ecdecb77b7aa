"""Cut an over-long record into pieces that an engine can take."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import regex

from textkiln.annotation.records import Token
from textkiln.data.segments import PAUSE, SENTENCE_END
from textkiln.errors import InputError, first_line

MAX_PIECE_CHARACTERS = 10_000

ENDS_SENTENCE = regex.compile(SENTENCE_END + r"\s*$")
BLANK_LINE = re.compile(r"\n\s*\n")

_BOUNDARIES = (regex.compile(SENTENCE_END), regex.compile(r"\S(?=\s)"))
_TOKEN = re.compile(r"\w+|[^\w\s]")
_PAUSE = regex.compile(PAUSE)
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
        if gap := BLANK_LINE.search(window):
            window = window[: gap.start()]
        room = min(budget(window), MAX_PIECE_CHARACTERS)
        length = len(window) if room == len(window) else _cut(window, room)
        position = start + length
        yield start, start + len(window[:length].rstrip())


def ends_abruptly(text: str, end: int) -> bool:
    """Whether a piece that ends here leaves a sentence unfinished."""
    following = _NEXT_CHARACTER.search(text, end)
    return bool(
        following
        and not BLANK_LINE.search(text, end, following.start())
        and not ENDS_SENTENCE.search(text[max(end - 40, 0) : end + 1])
    )


def parts(tokens: list[Token], most: int) -> list[list[Token]]:
    """A sentence in even stretches of up to `most` tokens, ended at punctuation if some is near."""
    found, start = [], 0
    while (left := len(tokens) - start) > most:
        size = -(-left // -(-left // most))
        ends = range(start + size, start + size * 2 // 3, -1)
        end = next((end for end in ends if _PAUSE.match(tokens[end - 1].text[-1])), ends[0])
        found.append(tokens[start:end])
        start = end
    return [*found, tokens[start:]]


def _cut(window: str, room: int) -> int:
    for boundary in _BOUNDARIES:
        ends = [m.end() for m in boundary.finditer(window, 0, room + 1) if m.end() <= room]
        if ends:
            return ends[-1]
    if window[: room + 1].isascii():  # a URL or the like, rather than an unspaced script
        return min(len(window.split(maxsplit=1)[0]), MAX_PIECE_CHARACTERS)
    return max(room, 1)
