"""A trained classifier: repair, encoder and head in a row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from textkiln.classifier.recipe import Recipe, check_threshold
from textkiln.classifier.repair import SpellingRepair
from textkiln.encoders.base import Encoder
from textkiln.heads.head import Head
from textkiln.language import main_language
from textkiln.progress import progress

TEXTS_PER_CHUNK = 2048


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    head: Head
    labels: list[Any]
    recipe: Recipe
    word_counts: dict[str, int] = field(default_factory=dict)
    # How it was made: rows, versions, and the table's column names.
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def columns(self) -> tuple[str | None, str | None]:
        return self.provenance.get("text_column"), self.provenance.get("label_column")

    @property
    def trained_on(self) -> str:
        """The perturbations that the encoder saw, which are none if it stayed frozen."""
        rounds = self.provenance.get("federation", {}).get("rounds")
        return self.recipe.augment if self.provenance.get("epochs") or rounds else "none"

    def probabilities(
        self, texts: Sequence[str], repair: bool = True, title: str | None = None
    ) -> np.ndarray:
        result = np.empty((len(texts), len(self.labels)))
        with progress(title, len(texts)) as advance:
            for start in range(0, len(texts), TEXTS_PER_CHUNK):
                chunk = texts[start : start + TEXTS_PER_CHUNK]
                chunk = self.repaired(chunk) if repair else chunk
                embeddings = self.encoder.embed(chunk)
                result[start : start + len(chunk)] = self.head.probabilities(chunk, embeddings)
                advance(len(chunk))
        return result

    def noting(self, facts: dict[str, Any]) -> Self:
        return replace(self, provenance=self.provenance | facts)

    def predict(self, texts: Sequence[str], embeddings: np.ndarray | None = None) -> list[Any]:
        if embeddings is None:
            return self.decide(self.probabilities(texts))
        return self.decide(self.head.probabilities(texts, embeddings))

    def decide(
        self, probabilities: np.ndarray, threshold: float | None = None, texts: Sequence[str] = ()
    ) -> list[Any]:
        """The one decision rule: each row's likeliest label, or None if the model abstains.

        It abstains below `threshold`, which is its own by default, and on blank `texts`.
        """
        threshold = self.recipe.threshold if threshold is None else threshold
        check_threshold(threshold)
        sure = probabilities.max(axis=1) >= threshold
        sure[[row for row, text in enumerate(texts) if not text.strip()]] = False
        best = probabilities.argmax(axis=1)
        return [self.labels[i] if kept else None for i, kept in zip(best, sure, strict=True)]

    def top(self, row: np.ndarray, count: int) -> list[tuple[Any, float]]:
        """The likeliest labels in one row of probabilities, each with its own."""
        return [(self.labels[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:count]]

    def repaired(self, texts: Sequence[str]) -> Sequence[str]:
        return [self._repair(text) for text in texts] if self.word_counts else texts

    @cached_property
    def _repair(self) -> SpellingRepair:
        # Models of format version 1 did not note their language.
        language = self.provenance.get("language") or main_language([" ".join(self.word_counts)])
        return SpellingRepair(self.word_counts, self.encoder.tokens.is_whole_word, language)
