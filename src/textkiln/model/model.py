"""A trained classifier: repair, encoder and head in a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from textkiln._support.chunks import chunks
from textkiln._support.progress import progress
from textkiln.data.tables.names import Names
from textkiln.encoders.base import Encoder
from textkiln.encoders.pairs import as_pair, is_pair
from textkiln.errors import require
from textkiln.heads.head import Head
from textkiln.model import sentences
from textkiln.model.recipe import Recipe, check_threshold
from textkiln.model.repair import SpellingRepair
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.base import Task
from textkiln.tasks.scores import score_answers

TEXTS_PER_CHUNK = 2048
CHUNK = (1_000_000, TEXTS_PER_CHUNK)  # characters, texts


@dataclass(frozen=True)
class Escalation:
    """A student's teacher, which answers in its place where its margin is below this one."""

    teacher: "Model"
    margin: float


@dataclass(frozen=True)
class Columns:
    """How the training rows were laid out, and so how further rows are expected to be."""

    text_column: Names = None
    label_column: Names = None
    label_separator: str = ";"
    matrix_columns: list[Any] | None = None  # the labels' order, if they came as rows of 0 and 1

    @property
    def names(self) -> tuple[Names, Names]:
        return self.text_column, self.label_column


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    head: Head
    task: Task
    recipe: Recipe
    spelling: Spelling = field(default_factory=Spelling)
    provenance: dict[str, Any] = field(default_factory=dict)  # No answer depends on it.
    threshold: float = 0.0  # from held-out scores; the recipe's takes its place if it has one
    span: int | None = None  # Texts far longer than this are scored by their sentences.
    escalation: Escalation | None = None
    columns: Columns = field(default_factory=Columns)

    @property
    def labels(self) -> list[Any]:
        return self.task.labels

    @property
    def separator(self) -> str | None:
        """What stands between a row's labels in a table, if it can have several."""
        return self.columns.label_separator if self.task.several else None

    @property
    def trained_on(self) -> str:
        """The perturbations that the encoder saw, which are none if it stayed frozen."""
        rounds = self.provenance.get("federation", {}).get("rounds")
        trained = rounds or self.provenance.get("epochs") or "distillation" in self.provenance
        return self.recipe.augment if trained else "none"

    def probabilities(
        self, texts: Sequence[str], repair: bool = True, title: str | None = None, cap: bool = True
    ) -> np.ndarray:
        result, done = np.empty((len(texts), len(self.labels))), 0
        with progress(title, len(texts)) as advance:
            for chunk in chunks(texts, len, *CHUNK):
                found = self.linked(chunk, self.scores(chunk, repair), repair, cap)
                result[done : (done := done + len(chunk))] = found
                advance(len(chunk))
        return result

    def linked(
        self, texts: Sequence[str], scores: np.ndarray, repair: bool = True, cap: bool = True
    ) -> np.ndarray:
        """The probabilities that go with these texts' scores."""
        found = (self.head.link if cap else self.head.link.uncapped)(scores)
        if self.escalation:
            unsure = np.flatnonzero(self.margins(found) < self.escalation.margin)
            asked = [texts[row] for row in unsure.tolist()]
            found[unsure] = self.escalation.teacher.probabilities(asked, repair, cap=cap)
        return found

    def read(self, texts: Sequence[str]) -> Sequence[str]:
        """In a form that can be edited as a string, and still keeps a pair's texts apart."""
        if not self.encoder.reads_pairs:
            return texts
        names = self.columns.text_column
        columns = f", from the columns {' and '.join(map(repr, names))}" if names else ""
        require(all(map(is_pair, texts)), f"This model reads pairs{columns}. Give both texts.")
        return list(map(as_pair, texts))

    def scores(self, texts: Sequence[str], repair: bool = True) -> np.ndarray:
        span, reach = self.span, self.encoder.reach
        parts = [sentences.pieces(text, span, reach) for text in self.read(texts)]
        flat = list(chain.from_iterable(parts))
        numbers = {part: n for n, part in enumerate(dict.fromkeys(flat))}
        distinct = self.repaired(list(numbers)) if repair else reach.excerpts(numbers)
        scores = self.head.scores(distinct, self.encoder.embed(distinct))
        scores = scores[list(map(numbers.__getitem__, flat))]
        if len(flat) == len(texts):
            return scores
        ends = np.cumsum(sizes := np.array(list(map(len, parts))))
        found = scores[ends - 1]
        for row in np.flatnonzero(sizes > 1):
            found[row] = self.task.combine(scores[ends[row] - sizes[row] : ends[row]])
        return found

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
        return self.task.margins(probabilities, self.likeliest(probabilities), self.own_threshold)

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder, *(self.escalation.teacher.encoders if self.escalation else ())]

    def warm_up(self) -> None:
        """Load what the first misspelt text or large batch would otherwise wait for."""
        self.encoder.warm_up()
        self.probabilities(["warm up\nthe spelinng"])
        if self.escalation:
            self.escalation.teacher.warm_up()

    def noting(self, facts: dict[str, Any]) -> Self:
        return replace(self, provenance=self.provenance | facts)

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        return replace(self, columns=replace(self.columns, **columns))

    def predict(self, texts: Sequence[str]) -> list[Any]:
        return self.decide(self.probabilities(texts))

    def decide(
        self, probabilities: np.ndarray, threshold: float | None = None, texts: Sequence[str] = ()
    ) -> list[Any]:
        """The one decision rule: each row's likeliest label, or None if the model abstains.

        It abstains below `threshold`, which is its own by default, and on blank `texts`. With
        several labels a row, it gives the list of those that reach the threshold.
        """
        threshold = self._in_use(threshold)
        decided = self.task.decide(probabilities, threshold)
        for row in (row for row, text in enumerate(texts) if not text.strip()):
            decided[row] = self.task.answer([])
        return decided

    @property
    def own_threshold(self) -> float:
        return self.recipe.threshold or self.threshold

    def likeliest(self, probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """The matrix of each row's answer, had the model not abstained."""
        return self.task.likeliest(probabilities, self._in_use(threshold))

    def confidences(self, probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """The chance that each row's likeliest label, or its whole list of labels, is right."""
        return self.task.chances(probabilities, self.likeliest(probabilities, threshold))

    def score(self, probabilities: np.ndarray, labels: list[Any]) -> dict[str, Any]:
        """With one label a row, every row counts whatever the threshold."""
        decided, confidences = self.decide(probabilities, 0), self.confidences(probabilities)
        scores = score_answers(self.task, labels, decided, confidences, self.own_threshold)
        return scores | self.task.details(probabilities, labels)

    def top(self, row: np.ndarray, count: int) -> list[tuple[Any, float]]:
        """The likeliest labels in one row of probabilities, each with its own."""
        return [(self.labels[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:count]]

    def repaired(self, texts: Sequence[str]) -> Sequence[str]:
        reach, texts = self.encoder.reach, self.read(texts)
        if not self.spelling:
            return reach.excerpts(texts)
        pairs = zip(cut := list(map(reach, texts)), map(self._repair, cut), strict=True)
        # A text that repair has made too long would be cut again, and in other places.
        return [old if reach.spread and len(new) > reach.characters else new for old, new in pairs]

    def _in_use(self, threshold: float | None) -> float:
        check_threshold(threshold or 0)
        # Among several labels, a threshold of 0 would give them all.
        if threshold is None or (self.task.several and not threshold):
            return self.own_threshold
        return threshold

    @cached_property
    def _repair(self) -> SpellingRepair:
        return self.spelling.repair(self.encoder.tokens)
