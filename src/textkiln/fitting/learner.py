"""Solve heads on an encoder as it now is: to score held-out rows, and at last to keep."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from textkiln.encoders.remembering import Remembering
from textkiln.fitting import self_training
from textkiln.fitting.rows import Rows
from textkiln.fitting.split import SAMPLE_ROWS, Split
from textkiln.heads.class_means import ClassMeans
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings
from textkiln.heads.head import Head
from textkiln.heads.tuning import tune

_NO_ROWS = np.arange(0)


@dataclass(frozen=True)
class Learner:
    """Solves heads on one state of the encoder."""

    rows: Rows
    split: Split
    encoder: Remembering
    settings: Settings

    @classmethod
    def tuned(cls, rows: Rows, split: Split, encoder: Remembering) -> Self:
        """With the head's settings that suit this encoder best."""
        some = np.sort(np.random.default_rng(0).permutation(len(split.sample))[:SAMPLE_ROWS])
        examples = rows.embedded(encoder, split.sample)[some]
        loss = partial(rows.loss, split.sample[some], examples, rows.names(encoder))
        return cls(rows, split, encoder, tune(loss))

    def afresh(self) -> Self:
        """For when the encoder's weights have changed."""
        return replace(self, encoder=Remembering(self.encoder.inner))

    @property
    def learnt_sample(self) -> np.ndarray:
        return np.intersect1d(self.split.sample, self.rows.learnt)

    def head(
        self, among: np.ndarray, held: np.ndarray = _NO_ROWS, **options: Any
    ) -> tuple[Head, np.ndarray]:
        """From those rows; and the `held` ones' scores, from heads that lack their groups."""
        rows, groups = self.rows, self.rows.splitter.together(among)
        examples, places = rows.embedded(self.encoder, among), np.searchsorted(among, held)
        unseen = np.flatnonzero(np.isin(groups, groups[places]))
        head, scores = self._solve(examples, unseen=unseen, groups=groups[unseen], **options)
        if rows.task.link.exclusive:
            means = ClassMeans.of(examples)
            head, scores = means.added_to(head), scores + means.held_out(unseen, groups[unseen])
        return head, scores[np.searchsorted(unseen, places)]

    def held_out_scores(self, rows: np.ndarray) -> np.ndarray:
        self.rows.embedded(self.encoder, self.split.sample, "Checking")
        return self.head(self.split.sample, rows)[1]

    def scores(self, head: Head, texts: list[str]) -> np.ndarray:
        return head.scores(texts, self.encoder.embed(texts, "Embedding"))

    def guesses(self, among: np.ndarray) -> Examples | None:
        """Of the unlabelled texts' labels, from these rows."""
        if not (pool := self.rows.pool):
            return None
        solve = partial(self._solve, self.rows.embedded(self.encoder, among))
        return self_training.guess(solve, pool, self.encoder.embed(pool, "Embedding"))

    def _solve(self, examples: Examples, **options: Any) -> tuple[Head, np.ndarray]:
        parts = (examples, self.settings, self.rows.names(self.encoder))
        return self.rows.solve(*parts, balance=self.rows.recipe.balance, **options)
