"""What a student learns from: the teacher's answers on texts, and a table to start with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from random import Random
from typing import Any

import numpy as np
from scipy import linalg

from textkiln._support.chunks import chunks
from textkiln.data.duplicates import FEWEST_ROWS, distinct_texts
from textkiln.data.word_lists import commonest
from textkiln.encoders.reach import SPREAD
from textkiln.encoders.static import Bags
from textkiln.model import sentences
from textkiln.model.model import Model

WIDTH, PAIRS = 128, 2**15
_MOST_PIECES = 40_000
# Few texts are made up to this many with mixtures of them, as far as the characters allow.
_ENOUGH_TEXTS, _ENOUGH_CHARACTERS, _MIXTURES_PER_TEXT = 15_000, 400_000, 8
_WORDS_OF_A_HALF = 20
_STRANGERS_PER_TEXT, _MOST_STRANGERS, _EVERYDAY_WORDS = 3, 2500, 10_000


@dataclass(frozen=True)
class Lessons:
    texts: list[str]
    scores: np.ndarray  # the teacher's
    targets: np.ndarray  # probabilities, given that a text has a class
    familiarity: np.ndarray  # the chance that it has one
    embeddings: np.ndarray

    @classmethod
    def of(cls, teacher: Model, texts: list[str], title: str) -> "Lessons":
        repaired, link = teacher.repaired(texts), teacher.head.link
        with _approximately(teacher):
            embeddings = teacher.encoder.embed(repaired, title if texts else None)
        scores = np.empty((len(texts), len(teacher.task.known.labels)), np.float32)
        if texts:
            scores[:] = teacher.head.scores(repaired, embeddings)
        long = [n for n, text in enumerate(texts) if sentences.pieces(text, teacher.span) != [text]]
        for rows in chunks(long, lambda row: len(texts[row]), 1_000_000):
            scores[rows] = teacher.scores([texts[row] for row in rows])
        familiarity = link.familiarity(scores)
        chances = link.closed(scores), np.ones(len(texts)) if familiarity is None else familiarity
        targets, familiarity = (own.astype(np.float32) for own in chances)
        return cls(texts, scores, targets, familiarity, embeddings.astype(np.float16))

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.scores, self.targets, self.familiarity, self.embeddings

    def __getitem__(self, rows: np.ndarray) -> "Lessons":
        return Lessons([self.texts[r] for r in rows], *(own[rows] for own in self._arrays))

    def __add__(self, other: "Lessons") -> "Lessons":
        pairs = zip(self._arrays, other._arrays, strict=True)
        return Lessons(self.texts + other.texts, *map(np.concatenate, pairs))


@contextmanager
def _approximately(teacher: Model) -> Iterator[None]:
    """Half precision is near enough to learn from, and far faster where the processor has it."""
    members = [m for m in teacher.encoder.members if hasattr(m, "approximate")]
    for member in members:
        member.approximate = True
    try:
        yield
    finally:
        for member in members:
            member.approximate = False


def mixtures(texts: Sequence[str], rng: Random) -> list[str]:
    """One text's start and another's end. They show which words the teacher goes by."""
    room, made = _ENOUGH_CHARACTERS, list[str]()
    wanted = min(_ENOUGH_TEXTS - len(texts), _MIXTURES_PER_TEXT * len(texts))

    def half(first: bool) -> str:
        words, space = _words(rng.choice(texts))
        cut = rng.randint(1, len(words)) - (not first)
        own = words[:cut][-_WORDS_OF_A_HALF:] if first else words[cut:][:_WORDS_OF_A_HALF]
        return space.join(own) + space * first

    while len(made) < wanted and room > 0:
        made.append(half(True) + half(False))
        room -= len(made[-1])
    return made


def strangers(texts: Sequence[str], language: str, rng: Random) -> list[str]:
    """Texts with many words replaced by any of the language. They show what is unfamiliar."""
    everyday = commonest(language, _EVERYDAY_WORDS) or commonest("en", _EVERYDAY_WORDS)
    odds = list(accumulate((rank + 20) ** -0.8 for rank in range(len(everyday))))

    def stranger() -> str:
        (words, space), share = _words(rng.choice(texts)), rng.uniform(0.3, 1)
        words = words[: rng.randint(1, _WORDS_OF_A_HALF)]
        others = rng.choices(everyday, cum_weights=odds, k=len(words))
        pairs = zip(words, others, strict=True)
        return space.join(other if rng.random() < share else word for word, other in pairs)

    return [stranger() for _ in range(min(_STRANGERS_PER_TEXT * len(texts), _MOST_STRANGERS))]


def _words(text: str) -> tuple[list[str], str]:
    """And what joins them, since some scripts have no spaces."""
    text = SPREAD(text.strip())
    return (text.split(), " ") if text.count(" ") > len(text) / 30 else (list(text), "")


def starting_table(teacher: Model, texts: Sequence[str]) -> tuple[Bags, np.ndarray]:
    """The teacher's word pieces in fewer dimensions, so that unseen words lie near seen ones."""
    encoder, spec = teacher.encoder.members[0], replace(teacher.encoder.spec, reach=SPREAD)
    size = encoder.tokens.tokenizer.get_vocab_size()
    rows, uses = np.ones(size, np.int32), np.zeros(size)
    counting = Bags(encoder.tokens, rows, PAIRS, spec)
    for start in range(0, len(texts), 1000):
        uses += np.bincount(counting.pieces(texts[start : start + 1000])[0], minlength=size)
    kept = np.sort(np.argsort(-uses, kind="stable")[:_MOST_PIECES])
    rows[kept] = 2 + np.arange(len(kept))  # Row 0 is in every text, and row 1 for other pieces.
    vectors = _piece_vectors(encoder.whole(), kept)
    vectors = vectors - vectors.mean(axis=0)
    vectors = vectors @ linalg.eigh(vectors.T @ vectors)[1][:, -WIDTH:]
    vectors /= np.linalg.norm(vectors, axis=1).mean()
    table = np.zeros((2 + len(kept) + PAIRS, WIDTH), np.float32)
    table[2 : 2 + len(kept), : vectors.shape[1]] = vectors
    return Bags(encoder.tokens, rows, PAIRS, spec), table


def rare_pairs(bags: Bags, texts: Sequence[str], size: int) -> np.ndarray:
    """Which of the table's rows are for pairs that few texts have, and so could be chained."""
    having = np.zeros(size, np.int64)
    for chunk in chunks(distinct_texts(texts), len, 1_000_000):
        rows, bounds = bags(chunk)
        text = np.repeat(np.arange(len(chunk)), np.diff(bounds))
        having += np.bincount(np.unique(text * size + rows) % size, minlength=size)
    return (having < FEWEST_ROWS) & (np.arange(size) >= size - bags.pairs)


def _piece_vectors(encoder: Any, pieces: np.ndarray) -> np.ndarray:
    if hasattr(encoder, "get_input_embeddings"):
        return encoder.get_input_embeddings().weight.detach().cpu().numpy()[pieces]
    # An export's table is inside its graph, so it is shown each piece alone.
    [empty], at = encoder.tokens([""]), encoder.tokens.opening
    windows = [[*empty[:at], piece, *empty[at:]] for piece in pieces.tolist()]
    return np.vstack(list(encoder.run([windows[n : n + 128] for n in range(0, len(windows), 128)])))
