"""A student's encoder: the sum of a table's rows, one for each word piece and pair of pieces."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from textkiln._support.chunks import chunks
from textkiln.encoders.base import Encoder
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.tokens import TOKENIZER_FILE, Tokens
from textkiln.errors import InputError, first_line, require

TABLE_FILE = "table.safetensors"

# Stored students depend on it.
PAIR_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_PER_CHUNK = (1_000_000, 1024)  # characters, texts
_FEW_ROWS = 1000  # Widening the whole table takes longer than answering a few texts.
_WORDS_REMEMBERED, _LONGEST_REMEMBERED = 200_000, 40


class Bags:
    """Texts to their rows in the table. Tokenizing is slow, so it is done once a word."""

    def __init__(self, tokens: Tokens, rows: np.ndarray, pairs: int, spec: EncoderSpec) -> None:
        # `rows` has each piece's row. The pairs' rows come after them, and row 0 is in every text.
        self.tokens, self.rows, self.pairs, self.spec = tokens, rows, pairs, spec
        self.first_pair, self._words = int(rows.max()) + 1, dict[str, bytes]()

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All texts' rows, and where each text's begin and end."""
        pieces, lengths = self.pieces(texts)
        before = np.roll(pieces, 1).astype(np.uint64) + np.uint64(1)
        starts = np.cumsum(lengths) - lengths
        before[starts[lengths > 0]] = 0
        hashes = ((before * PAIR_MULTIPLIER) ^ pieces.astype(np.uint64)) * PAIR_MULTIPLIER
        pairs = self.first_pair + (hashes >> np.uint64(32)).astype(np.int64) % self.pairs
        both = np.column_stack([self.rows[pieces], pairs]).ravel()
        return np.insert(both, 2 * starts, 0), np.append(0, np.cumsum(2 * lengths + 1))

    def pieces(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All texts' word pieces, and how many each has."""
        split = [self.spec.reach(text).split() for text in texts]
        # Another thread may start the memory afresh, but never takes from this one.
        known = self._words = self._words if len(self._words) < _WORDS_REMEMBERED else {}
        new = list(dict.fromkeys(filterfalse(known.__contains__, chain.from_iterable(split))))
        found = (np.array(ids, np.int32).tobytes() for ids in self.tokens.pieces(new))
        fresh = dict(zip(new, found, strict=True))
        # Unspaced scripts make whole sentences into words, which will not come again.
        long = {word: fresh.pop(word) for word in new if len(word) > _LONGEST_REMEMBERED}
        known.update(fresh)
        known = known | long if long else known
        joined = [b"".join(map(known.__getitem__, words)) for words in split]
        lengths = np.fromiter(map(len, joined), np.int64, len(joined)) // 4
        return np.frombuffer(b"".join(joined), np.int32), lengths


class StaticEncoder(Encoder):
    def __init__(self, bags: Bags, table: np.ndarray, scales: np.ndarray | None = None) -> None:
        """`table` is as it is stored: in half precision, or in bytes with a scale for each row."""
        self.bags, self.tokens, self.width = bags, bags.tokens, table.shape[1]
        self.spec = bags.spec
        self.stored = {"table": table} | ({} if scales is None else {"scales": scales})

    @cached_property
    def _table(self) -> np.ndarray:
        return self._widened(slice(None))

    def _widened(self, rows: np.ndarray | slice) -> np.ndarray:
        found = self.stored["table"][rows].astype(np.float32)
        return found * self.stored["scales"][rows] if "scales" in self.stored else found

    @classmethod
    def load(cls, folder: Path, spec: EncoderSpec) -> Self:
        try:
            arrays = load_file(folder / TABLE_FILE)
            tokens = Tokens(Tokenizer.from_file(str(folder / TOKENIZER_FILE)), spec.max_length)
            rows, table = arrays["rows"], arrays["table"]
            require(len(rows) >= tokens.tokenizer.get_vocab_size(), "its parts do not fit together")
            bags = Bags(tokens, rows, len(table) - rows.max() - 1, spec)
            return cls(bags, table, arrays.get("scales"))
        except Exception as error:  # The tokenizers library raises nothing narrower.
            raise InputError(f"The model in {folder} is damaged ({first_line(error)}).") from error

    def embed(self, texts: Sequence[str], title: str | None = None) -> np.ndarray:
        parts = (self._sums(*self.bags(chunk)) for chunk in chunks(texts, len, *_PER_CHUNK))
        sums = np.vstack([np.zeros((0, self.width), np.float32), *parts])
        return sums / np.sqrt(np.einsum("ij,ij->i", sums, sums))[:, None].clip(min=1e-12)

    def _sums(self, rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Every text's first row at once, then every second one, and so on, longest texts first."""
        if len(rows) > _FEW_ROWS:
            table = self._table
        else:
            table, rows = self._widened(rows), np.arange(len(rows))
        order = np.argsort(-(sizes := np.diff(bounds)))
        starts, sums = bounds[order], np.zeros((len(order), self.width), np.float32)
        for place, left in enumerate(len(sizes) - np.cumsum(np.bincount(sizes))[:-1]):
            sums[:left] += table.take(rows[starts[:left] + place], axis=0)
        return sums[np.argsort(order)]

    def in_bytes(self) -> "StaticEncoder":
        scales = np.abs(self._table).max(axis=1, keepdims=True).clip(min=1e-12) / 127
        return StaticEncoder(self.bags, (self._table / scales).round().astype(np.int8), scales)

    def warm_up(self) -> None:
        _ = self._table

    def share_cores(self, lanes: int) -> None:
        return None

    def save(self, folder: Path) -> None:
        save_file(self.stored | {"rows": self.bags.rows}, folder / TABLE_FILE)
        self.tokens.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
