"""Texts to token numbers, and tokens to batches. Needs no torch."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from tokenizers import Encoding, Tokenizer

# No token is this long on average, so cutting here first only spares the tokenizer work.
_CHARACTERS_PER_TOKEN = 32
_TEXTS_PER_CALL = 1024


class Tokens:
    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_length)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        self.tokenizer = tokenizer
        self.max_length = max_length

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids or [0] for encoding in self._encodings(texts)]

    def survey(self, texts: Sequence[str], unknown_id: int | None) -> tuple[int, float]:
        """Count the texts that get truncated, and the share of tokens that are unknown."""
        truncated = unknown = total = 0
        self.tokenizer.enable_truncation(self.max_length + 1)
        try:
            for ids in (encoding.ids for encoding in self._encodings(texts)):
                truncated += len(ids) > self.max_length
                unknown += 0 if unknown_id is None else ids.count(unknown_id)
                total += len(ids)
        finally:
            self.tokenizer.enable_truncation(self.max_length)
        return truncated, unknown / max(total, 1)

    def is_whole_word(self, word: str) -> bool:
        """Whether the vocabulary has the word in one piece."""
        pieces = self.tokenizer.encode(" " + word, add_special_tokens=False).tokens
        return len(pieces) == 1 and pieces[0] not in ("[UNK]", "<unk>")

    def _encodings(self, texts: Sequence[str]) -> Iterator[Encoding]:
        cut = (text[: self.max_length * _CHARACTERS_PER_TOKEN] for text in texts)
        while chunk := list(islice(cut, _TEXTS_PER_CALL)):
            yield from self.tokenizer.encode_batch_fast(chunk)


def pad(sequences: Sequence[Sequence[int]], filler: int) -> np.ndarray:
    ids = np.full((len(sequences), max(map(len, sequences))), filler, np.int64)
    for row, sequence in zip(ids, sequences, strict=True):
        row[: len(sequence)] = sequence
    return ids
