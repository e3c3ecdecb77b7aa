"""Texts to token numbers, and tokens to batches. Needs no torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from tokenizers import Encoding, Tokenizer

from textkiln.progress import progress

# No token is this long on average, so cutting here first only spares the tokenizer work.
_CHARACTERS_PER_TOKEN = 32
_TEXTS_PER_CALL = 1024
_TEXTS_PER_SORT = 4096
_PADDING_SHARE = 0.05

Batch = list[list[int]]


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


def embed_by_length(
    texts: Sequence[str],
    tokens: Tokens,
    run: Callable[[list[Batch]], Iterable[np.ndarray]],
    width: int,
    tokens_per_batch: int,
    title: str | None,
    packs: bool = False,
) -> np.ndarray:
    vectors = np.empty((len(texts), width), np.float32)
    with progress(title, len(texts)) as advance:
        for start in range(0, len(texts), _TEXTS_PER_SORT):
            sequences = tokens(texts[start : start + _TEXTS_PER_SORT])
            groups = list(_by_length(list(map(len, sequences)), tokens_per_batch, packs))
            results = run([[sequences[row] for row in rows] for rows in groups])
            for result, rows in zip(results, groups, strict=True):
                vectors[start + np.array(rows)] = result
                advance(len(rows))
    return vectors


def _by_length(lengths: Sequence[int], tokens_per_batch: int, packs: bool) -> Iterator[list[int]]:
    """Group texts within the budget; unless they will be packed, also before padding piles up."""
    batch: list[int] = []
    tokens = 0
    for text in sorted(range(len(lengths)), key=lengths.__getitem__):
        padding = 0 if packs else len(batch) * lengths[text] - tokens
        too_long = tokens + padding + lengths[text] > tokens_per_batch
        if batch and (too_long or padding > _PADDING_SHARE * tokens_per_batch):
            yield batch
            batch, tokens = [], 0
        batch.append(text)
        tokens += lengths[text]
    if batch:
        yield batch
