"""A trained classifier: repair, encoder and head in a row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from textkiln._support.chunks import chunks
from textkiln._support.progress import progress
from textkiln.data.language import main_language
from textkiln.encoders.base import Encoder
from textkiln.fitting.recipe import Recipe, check_threshold
from textkiln.heads.head import Head
from textkiln.model import sentences
from textkiln.model.repair import SpellingRepair
from textkiln.model.vocabulary import whole_words
from textkiln.scores import chance_of_all, label_matrix, score_label_sets, score_predictions

TEXTS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 1_000_000


@dataclass(frozen=True)
class Escalation:
    """A student's teacher, which answers in its place where its margin is below this one."""

    teacher: "Model"
    margin: float


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    head: Head
    labels: list[Any]
    recipe: Recipe
    word_counts: dict[str, int] = field(default_factory=dict)
    # How it was made: rows, versions, and the table's column names.
    provenance: dict[str, Any] = field(default_factory=dict)
    threshold: float = 0.0  # from held-out scores; the recipe's takes its place if it has one
    span: int | None = None  # Texts far longer than this are scored by their sentences.
    escalation: Escalation | None = None

    @property
    def columns(self) -> tuple[Any, str | None]:
        return self.provenance.get("text_column"), self.provenance.get("label_column")

    @property
    def separator(self) -> str | None:
        """What stands between a row's labels in a table, if it can have several."""
        return self.provenance.get("label_separator", ";") if self.recipe.multi_label else None

    @property
    def trained_on(self) -> str:
        """The perturbations that the encoder saw, which are none if it stayed frozen."""
        rounds = self.provenance.get("federation", {}).get("rounds")
        trained = rounds or self.provenance.get("epochs") or "distillation" in self.provenance
        return self.recipe.augment if trained else "none"

    def probabilities(
        self, texts: Sequence[str], repair: bool = True, title: str | None = None
    ) -> np.ndarray:
        result, done = np.empty((len(texts), len(self.labels))), 0
        with progress(title, len(texts)) as advance:
            for chunk in chunks(texts, len, _CHARACTERS_PER_CHUNK, TEXTS_PER_CHUNK):
                found = self.head.calibrated(self.scores(chunk, repair))
                if self.escalation:
                    unsure = np.flatnonzero(self.margins(found) < self.escalation.margin)
                    asked = [chunk[row] for row in unsure]
                    found[unsure] = self.escalation.teacher.probabilities(asked, repair)
                result[done : (done := done + len(chunk))] = found
                advance(len(chunk))
        return result

    def scores(self, texts: Sequence[str], repair: bool = True) -> np.ndarray:
        parts = [sentences.pieces(text, self.span, self.encoder.reach) for text in texts]
        flat = list(chain.from_iterable(parts))
        numbers = {part: n for n, part in enumerate(dict.fromkeys(flat))}
        distinct = self.repaired(list(numbers)) if repair else self.encoder.reach.excerpts(numbers)
        scores = self.head.scores(distinct, self.encoder.embed(distinct))
        scores = scores[list(map(numbers.__getitem__, flat))]
        if len(flat) == len(texts):
            return scores
        own = np.split(scores, np.cumsum(list(map(len, parts)))[:-1])
        return np.array([sentences.combine(rows, self.recipe.multi_label) for rows in own])

    def count_too_long(self, texts: Sequence[str]) -> int:
        """How many of the texts the model, or the teacher that it may ask, reads only in part."""
        return sum(map(self._too_long(texts).__contains__, texts))

    def _too_long(self, texts: Sequence[str]) -> set[str]:
        found = {text for text in texts if len(text) > self.encoder.reach.characters}
        parts = {text: sentences.pieces(text, self.span) for text in texts if text not in found}
        if over := self.encoder.overflowing(list(chain.from_iterable(parts.values()))):
            found |= {text for text, own in parts.items() if not over.isdisjoint(own)}
        return found | self.escalation.teacher._too_long(texts) if self.escalation else found

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """How far each row is from another answer."""
        if self.recipe.multi_label:
            return np.abs(probabilities - self.own_threshold).min(axis=1)
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return first - second

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder, *(self.escalation.teacher.encoders if self.escalation else ())]

    def warm_up(self) -> None:
        """Load what the first misspelt text would otherwise wait for."""
        self.probabilities(["warm up the spelinng"])
        if self.escalation:
            self.escalation.teacher.warm_up()

    def noting(self, facts: dict[str, Any]) -> Self:
        return replace(self, provenance=self.provenance | facts)

    def predict(self, texts: Sequence[str]) -> list[Any]:
        return self.decide(self.probabilities(texts))

    def decide(
        self, probabilities: np.ndarray, threshold: float | None = None, texts: Sequence[str] = ()
    ) -> list[Any]:
        """The one decision rule: each row's likeliest label, or None if the model abstains.

        It abstains below `threshold`, which is its own by default, and on blank `texts`. With
        several labels a row, it gives the list of those that reach the threshold.
        """
        check_threshold(threshold or 0)
        if threshold is None or (self.recipe.multi_label and not threshold):
            threshold = self.own_threshold
        blank = [row for row, text in enumerate(texts) if not text.strip()]
        if self.recipe.multi_label:
            present = probabilities >= threshold
            present[blank] = False
            return [[self.labels[i] for i in np.flatnonzero(row)] for row in present]
        sure = probabilities.max(axis=1) >= threshold
        sure[blank] = False
        best = probabilities.argmax(axis=1).tolist()
        return [
            self.labels[i] if kept else None for i, kept in zip(best, sure.tolist(), strict=True)
        ]

    @property
    def own_threshold(self) -> float:
        return self.recipe.threshold or self.threshold

    def confidences(self, probabilities: np.ndarray, decided: list[Any]) -> np.ndarray:
        """The chance that each row's likeliest label, or its whole list of labels, is right."""
        if not self.recipe.multi_label:
            return probabilities.max(axis=1)
        return chance_of_all(probabilities, label_matrix(decided, self.labels))

    def score(self, probabilities: np.ndarray, labels: list[Any]) -> dict[str, Any]:
        """With one label a row, every row counts whatever the threshold."""
        decided = self.decide(probabilities, threshold=0)
        confidences = self.confidences(probabilities, decided)
        if self.recipe.multi_label:
            return score_label_sets(labels, decided, confidences)
        return score_predictions(labels, decided, confidences, self.own_threshold)

    def top(self, row: np.ndarray, count: int) -> list[tuple[Any, float]]:
        """The likeliest labels in one row of probabilities, each with its own."""
        return [(self.labels[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:count]]

    def repaired(self, texts: Sequence[str]) -> Sequence[str]:
        can = self.word_counts or self._repairs_from_vocabulary
        reach = self.encoder.reach
        # Repair can lengthen a text, and what reads it next would then cut off its end.
        return reach.excerpts((self._repair(reach(text)) for text in texts) if can else texts)

    @property
    def _repairs_from_vocabulary(self) -> bool:
        return self.recipe.repair and self.provenance.get("vocabulary_repair", False)

    @cached_property
    def _repair(self) -> SpellingRepair:
        # Models of format version 1 did not note their language.
        language = self.provenance.get("language") or main_language([" ".join(self.word_counts)])
        tokens, counts = self.encoder.tokens, self.word_counts
        if self._repairs_from_vocabulary:
            counts = counts | {w: 0 for w in whole_words(tokens, language) if w not in counts}
        return SpellingRepair(counts, tokens.is_whole_word, language)
