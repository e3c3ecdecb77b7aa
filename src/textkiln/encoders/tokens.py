"""Texts to token numbers, a window at a time. Needs no torch."""

from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer

from textkiln.chunks import chunks
from textkiln.errors import require

# Cutting a text to so many characters a token first only spares the tokenizer work. No first
# window comes near its figure, and a long text's mean is about half the other.
_FIRST_CHARACTERS, _LATER_CHARACTERS = 32, 8
_PER_CALL = (1_000_000, 1024)  # characters, texts

TOKENIZER_FILE = "tokenizer.json"

Window = list[int]


class Tokens:
    """Each window has the special tokens and the prompt, and at most `max_length` tokens in all."""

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
        require(self._room > 0, "The encoder's prompt leaves no room for text. Raise --max-length.")

    def __call__(self, texts: Sequence[str]) -> list[Window]:
        """Each text's first window."""
        return [first for first, *_ in self.windows(texts, 1)]

    def windows(self, texts: Sequence[str], most: int) -> Iterator[list[Window]]:
        limit = self.max_length * (_FIRST_CHARACTERS + (most - 1) * _LATER_CHARACTERS)
        cut = (self._cased(self.prompt + text[:limit]) for text in texts)
        for chunk in chunks(cut, len, *_PER_CALL):
            for ids in (encoding.ids for encoding in self.tokenizer.encode_batch_fast(chunk)):
                if len(ids) <= self.max_length:
                    yield [ids or [0]]
                    continue
                end, room = len(ids) - self._closing, self._room
                starts = range(self.opening, end, room)[:most]
                yield [
                    ids[: self.opening] + ids[s : min(s + room, end)] + ids[end:] for s in starts
                ]

    def survey(self, texts: Sequence[str], most: int, unknown: int | None) -> tuple[int, float]:
        """Count the texts with more than `most` windows, and the share of unknown tokens."""
        truncated = strange = total = 0
        for windows in self.windows(texts, most + 1):
            truncated += len(windows) > most
            strange += 0 if unknown is None else windows[0].count(unknown)
            total += len(windows[0])
        return truncated, strange / max(total, 1)

    def pieces(self, words: Sequence[str]) -> list[list[int]]:
        """Of each word as it is after a space, with no special tokens or prompt."""
        spaced = [" " + word for word in words]
        return [e.ids for e in self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)]

    def is_whole_word(self, word: str) -> bool:
        """Whether the vocabulary has the word in one piece."""
        pieces = self.tokenizer.encode(" " + word, add_special_tokens=False).tokens
        return len(pieces) == 1 and pieces[0] not in ("[UNK]", "<unk>")

    def _cased(self, text: str) -> str:
        return text.lower() if self.lower_case else text


def pad(sequences: Sequence[Sequence[int]], filler: int) -> np.ndarray:
    ids = np.full((len(sequences), max(map(len, sequences))), filler, np.int64)
    for row, sequence in zip(ids, sequences, strict=True):
        row[: len(sequence)] = sequence
    return ids
