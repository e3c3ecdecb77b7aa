"""The rows that a fit learns from, and which of them it embeds, scores and holds out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from textkiln.data.splits import Splitter
from textkiln.encoders.base import Encoder
from textkiln.errors import TrainingError
from textkiln.fitting.class_names import name_examples
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.model.recipe import Recipe
from textkiln.tasks.base import Task

# Up to this many rows, all are scored. Beyond, a tenth of them is enough.
SAMPLE_ROWS = 3000
# Fine-tuning on this many more texts no longer overfits, so no row is held back to check it.
POOL_TO_TRUST = 1000


@dataclass(frozen=True)
class Rows:
    texts: list[str]  # as they are learnt
    given: list[str]  # the same as the user gave them, by which an earlier checkpoint knows its run
    labels: list[Any]
    pool: list[str]  # unlabelled texts
    task: Task
    descriptions: Mapping[Any, str]  # of the classes
    recipe: Recipe

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.task.matrix(self.labels)

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter.of(self.texts, self.task.strata(self.labels), self.recipe.seed)

    @cached_property
    def solve(self) -> Solver:
        whole = self.recipe.windows > 1
        return Solver(self.task.link, self.recipe.reach.characters if whole else 1000)

    def examples(self, rows: np.ndarray, embeddings: np.ndarray) -> Examples:
        if not np.isfinite(embeddings).all():
            raise TrainingError(
                "The encoder puts out NaN, so no model was made. "
                "Lower the learning rate (`lr=`), or try another encoder."
            )
        return Examples([self.texts[row] for row in rows], embeddings, self.matrix[rows])

    def embedded(self, encoder: Encoder, rows: np.ndarray, title: str = "Embedding") -> Examples:
        return self.examples(rows, encoder.embed([self.texts[row] for row in rows], title))

    def names(self, encoder: Encoder) -> Examples:
        return name_examples(self.task.labels, self.descriptions, encoder)

    def loss(
        self, rows: np.ndarray, examples: Examples, names: Examples | None, settings: Settings
    ) -> float:
        """Leave-one-out, over the rows whose class has another to learn it from."""
        scores = self.solve(examples, settings, names, np.arange(len(rows)))[1]
        places = self.splitter.distinct(rows)
        strata = self.splitter.strata[rows[places]]
        if len(places := places[np.bincount(strata)[strata] > 1]):
            return self.task.link.fitted(scores[places], examples.targets[places])[1]
        return 0.0


@dataclass(frozen=True)
class Split:
    sample: np.ndarray  # the rows that are embedded more than once
    asked: np.ndarray  # those of them that get held-out scores
    held: np.ndarray  # those to keep from a single run of fine-tuning

    @classmethod
    def of(cls, rows: Rows, embedded: np.ndarray) -> Self:
        """Rows that are `embedded` already join the sample."""
        rng, count = np.random.default_rng(rows.recipe.seed), len(rows.texts)
        spare = rows.splitter.spare(rng, 0.1)
        held = spare[:0] if len(rows.pool) >= POOL_TO_TRUST else spare
        asked = np.arange(count) if count <= SAMPLE_ROWS else spare
        drawn = rng.permutation(count)[: SAMPLE_ROWS - len(held)]
        sample = np.unique(np.concatenate([drawn, asked, rows.splitter.firsts(), embedded]))
        return cls(sample, asked if len(asked) else sample, held)
