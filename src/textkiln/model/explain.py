"""Say why a text got its label: the words that weigh most, and the nearest labelled texts."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from textkiln._support.chunks import chunks
from textkiln.data import segments
from textkiln.data.tables.labelled import Labelled
from textkiln.model.model import Model
from textkiln.perturb.words import replace_spans

# A text with more distinct words loses them in groups first, and the weightiest groups go on.
_SINGLY, _GROUPS, _GROUPS_KEPT = 48, 16, 4
_CHARACTERS_PER_PASS = 20_000
_SCORES_PER_BLOCK = 20_000_000

Weights = list[tuple[str, float]]


def weigh_words(
    model: Model, texts: Sequence[str], count: int, repair: bool = True
) -> list[Weights]:
    """For each text, up to `count` words, with the confidence that is lost without each."""
    parts = chunks(map(model.encoder.reach, model.read(texts)), len, _CHARACTERS_PER_PASS, 128)
    return [own[:count] for part in parts for own in _weigh(model, part, repair)]


def _weigh(model: Model, texts: list[str], repair: bool) -> list[Weights]:
    whole = model.probabilities(texts, repair, cap=False)
    chosen = model.likeliest(whole)
    spans = list(map(segments.words, texts))
    spelt = [
        {text[a:b].casefold(): text[a:b] for a, b in reversed(own)}
        for text, own in zip(texts, spans, strict=True)
    ]
    left = {row: list(words)[::-1] for row, words in enumerate(spelt) if chosen[row].any()}
    found: list[Weights] = [[] for _ in texts]
    while left:
        groups = {row: _grouped(words) for row, words in left.items()}
        trials = [_without(texts[r], spans[r], set(group)) for r in groups for group in groups[r]]
        results, left = iter(model.probabilities(trials, repair, cap=False)), {}
        for row, own in groups.items():
            lost = [(group, float((whole[row] - next(results)) @ chosen[row])) for group in own]
            lost.sort(key=lambda pair: -pair[1])
            if any(group[1:] for group in own):
                left[row] = list(chain.from_iterable(group for group, _ in lost[:_GROUPS_KEPT]))
            else:
                found[row] = [(spelt[row][word], weight) for (word,), weight in lost if weight > 0]
    return found


def _grouped(words: list[str]) -> list[list[str]]:
    size = 1 if len(words) <= _SINGLY else -(-len(words) // _GROUPS)
    return [words[start : start + size] for start in range(0, len(words), size)]


def _without(text: str, spans: list[tuple[int, int]], words: Collection[str]) -> str:
    rest = replace_spans(text, ((a, b, "") for a, b in spans if text[a:b].casefold() in words))
    return re.sub(" +", " ", rest).strip(" ")


@dataclass(frozen=True)
class Neighbours:
    """Labelled texts, as a model's encoder sees them."""

    embed: Callable[..., np.ndarray]
    rows: Labelled
    vectors: np.ndarray

    @classmethod
    def of(cls, model: Model, rows: Labelled, repair: bool = True) -> Self:
        def embed(texts: Sequence[str], title: str | None = None) -> np.ndarray:
            return model.encoder.embed(model.repaired(texts) if repair else texts, title)

        return cls(embed, rows, embed(rows.texts, "Embedding examples"))

    def nearest(self, texts: Sequence[str], count: int) -> list[list[int]]:
        """For each text, the places of the nearest rows, the very nearest first."""
        found, step = [], max(1, _SCORES_PER_BLOCK // len(self.vectors))
        vectors, count = self.embed(texts), min(count, len(self.vectors))
        for start in range(0, len(texts), step):
            for distances in -vectors[start : start + step] @ self.vectors.T:
                near = np.sort(np.argpartition(distances, count - 1)[:count])
                found.append(near[np.argsort(distances[near], kind="stable")].tolist())
        return found
