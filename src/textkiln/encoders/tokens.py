"""Texts to token numbers, a window at a time. Needs no torch."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer

from textkiln._support.chunks import chunks
from textkiln.encoders.reach import START, Reach, spaced_out
from textkiln.errors import require

# Cutting a text to so many characters a token first only spares the tokenizer work. No first
# window comes near its figure, and a long text's mean is about half the other.
_FIRST_CHARACTERS, _LATER_CHARACTERS = 32, 8
_TOKENS_PER_WIDE_CHARACTER = 4  # at most one for each of its bytes
PER_CALL = (1_000_000, 1024)  # characters, texts

TOKENIZER_FILE = "tokenizer.json"

Window = list[int]


class Tokens:
    """Each window has the special tokens and the prompt, and at most `max_length` tokens in all."""

    separator: int | None = None  # the token after the first text, if a window has two

    def __init__(
        self, tokenizer: Tokenizer, max_length: int, prompt: str = "", lower_case: bool = False
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        self.tokenizer, self.max_length = tokenizer, max_length
        self.prompt, self.lower_case = prompt, lower_case
        special = [*tokenizer.encode("a").special_tokens_mask, 0]
        self._closing = sum(special) - special.index(0)
        asked = tokenizer.encode(self._cased(prompt).rstrip(), add_special_tokens=False)
        self.opening = special.index(0) + len(asked)
        self._room = max_length - self.opening - self._closing
        require(
            self._room > 0, "The encoder's prompt leaves no room for text. Raise `max_length=`."
        )

    def __call__(self, texts: Sequence[str]) -> list[Window]:
        """Each text's first window."""
        return [first for first, *_ in self.windows(texts, 1)]

    def windows(
        self, texts: Sequence[str], most: int, reach: Reach = START
    ) -> Iterator[list[Window]]:
        """Of a text that has more than `most`, the first ones or an even spread."""
        for ids in self._ids(map(self._cut(most, reach), texts)):
            if len(ids) <= self.max_length:
                yield [ids or [0]]
                continue
            end, room = len(ids) - self._closing, self._room
            starts: Sequence[int] = range(self.opening, end, room)
            if reach.spread and len(starts) > most > 1:
                starts = [self.opening + s for s in spaced_out(end - self.opening, room, most)]
            yield [
                ids[: self.opening] + ids[s : min(s + room, end)] + ids[end:] for s in starts[:most]
            ]

    def overflowing(self, texts: Iterable[str], most: int, reach: Reach) -> set[str]:
        """The texts that `most` windows do not hold. Few need tokenizing to tell."""
        room, limit = most * self._room, self._cut(most, reach).characters
        found, unsure = set(), []
        for text in texts:
            if len(text) > limit:
                found.add(text)
            elif len(text) * (1 if text.isascii() else _TOKENS_PER_WIDE_CHARACTER) >= room:
                unsure.append(text)
        sizes = (len(ids) - self.opening - self._closing for ids in self._ids(unsure))
        return found | {text for text, size in zip(unsure, sizes, strict=True) if size > room}

    def unknown_share(self, texts: Sequence[str], unknown: int | None) -> float:
        """Of the tokens in the texts' first windows."""
        strange = total = 0
        for [window] in self.windows(texts, 1):
            strange += 0 if unknown is None else window.count(unknown)
            total += len(window)
        return strange / max(total, 1)

    def pieces(self, words: Sequence[str]) -> list[list[int]]:
        """Of each word as it is after a space, with no special tokens or prompt."""
        spaced = [" " + word for word in words]
        return [e.ids for e in self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)]

    def is_whole_word(self, word: str) -> bool:
        """Whether the vocabulary has the word in one piece."""
        pieces = self.tokenizer.encode(" " + word, add_special_tokens=False).tokens
        return len(pieces) == 1 and pieces[0] not in ("[UNK]", "<unk>")

    def _cut(self, most: int, reach: Reach) -> Reach:
        return (
            reach
            if reach.spread
            else Reach(self.max_length * (_FIRST_CHARACTERS + (most - 1) * _LATER_CHARACTERS))
        )

    def _ids(self, texts: Iterable[str]) -> Iterator[list[int]]:
        for chunk in chunks((self._cased(self.prompt + text) for text in texts), len, *PER_CALL):
            yield from (encoding.ids for encoding in self.tokenizer.encode_batch_fast(chunk))

    def _cased(self, text: str) -> str:
        return text.lower() if self.lower_case else text


def pad(sequences: Sequence[Sequence[int]], filler: int) -> np.ndarray:
    ids = np.full((len(sequences), max(map(len, sequences))), filler, np.int64)
    for row, sequence in zip(ids, sequences, strict=True):
        row[: len(sequence)] = sequence
    return ids
