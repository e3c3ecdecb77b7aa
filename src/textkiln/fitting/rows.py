"""The training rows, with the ways of sampling them and of scoring those that a head leaves out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from textkiln.data.duplicates import duplicate_groups
from textkiln.encoders.base import Encoder
from textkiln.encoders.reach import Reach
from textkiln.errors import TrainingError
from textkiln.fitting.targets import Targets
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver, log_loss


@dataclass
class Rows:
    texts: list[str]
    targets: Targets
    solve: Solver
    seed: int
    reach: Reach

    @cached_property
    def groups(self) -> np.ndarray:
        """Duplicates share a number. They are held out together, and scored once."""
        return duplicate_groups(self.texts)

    def examples(self, rows: np.ndarray, embeddings: np.ndarray) -> Examples:
        if not np.isfinite(embeddings).all():
            raise TrainingError(
                "The encoder puts out NaN, so no model was made. "
                "Lower the learning rate (--lr), or try another encoder."
            )
        return Examples([self.texts[row] for row in rows], embeddings, self.targets.classes[rows])

    def embedded(self, encoder: Encoder, rows: np.ndarray, title: str = "Embedding") -> Examples:
        texts = [self.texts[row] for row in rows]
        return self.examples(rows, encoder.embed(texts, title if texts else None))

    def names(self, encoder: Encoder) -> Examples:
        texts, classes = self.targets.names_as_texts()
        return Examples(texts, encoder.embed(texts), classes)

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` of one row for each distinct text."""
        return np.sort(np.unique(self.groups[rows], return_index=True)[1])

    def loss(
        self, rows: np.ndarray, examples: Examples, names: Examples | None, settings: Settings
    ) -> float:
        """Leave-one-out, over the rows whose class has another to learn it from."""
        scores = self.solve(examples, settings, names, np.arange(len(rows)))[1]
        places = self.distinct(rows)
        strata = self.targets.strata[rows[places]]
        if len(places := places[np.bincount(strata)[strata] > 1]):
            return log_loss(scores[places], examples.classes[places])
        return 0.0

    def balanced_sample(self, size: int) -> np.ndarray:
        """Distinct texts. Of many classes it takes some whole: one row a class shows little."""
        rng, strata = np.random.default_rng([self.seed, 3]), self.targets.strata
        rows = rng.permutation(len(self.texts))
        rows = rows[self.distinct(rows)]
        rows = rows[np.argsort(strata[rows], kind="stable")]
        ranks = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
        turn = rng.permutation(strata.max() + 1)[strata[rows]]
        return np.sort(rows[np.lexsort((turn, ranks // 10))][:size])

    def halves(self) -> list[np.ndarray]:
        """Two folds, with each class split evenly."""
        rows = np.random.default_rng([self.seed, 4]).permutation(len(self.texts))
        rows = rows[self.distinct(rows)]
        rows = rows[np.argsort(self.targets.strata[rows], kind="stable")]
        return [np.flatnonzero(np.isin(self.groups, self.groups[rows[k::2]])) for k in (0, 1)]

    def spare(
        self, rng: np.random.Generator, share: float, whole_groups: bool = True
    ) -> np.ndarray:
        """From 30 to 1,000 rows of classes that can spare them, or none."""
        strata = self.targets.strata
        spare = np.bincount(strata)[strata] >= 5
        spare[np.unique(strata, return_index=True)[1]] = False
        rows = rng.permutation(np.flatnonzero(spare))[: min(round(share * len(strata)), 1000)]
        if whole_groups:
            # Texts that repeat very often would bring too many rows with them.
            groups = self.groups[rows[self.distinct(rows)]]
            sizes = np.bincount(self.groups)[groups]
            groups, sizes = groups[sizes <= len(rows) / 10], sizes[sizes <= len(rows) / 10]
            rows = np.flatnonzero(np.isin(self.groups, groups[np.cumsum(sizes) <= 2 * len(rows)]))
        return rows if len(rows) >= 30 else rows[:0]
