"""Solve heads on an encoder as it now is: to score held-out rows, and at last to keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from textkiln.encoders.remembering import Remembering
from textkiln.fitting import self_training
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.rows import SAMPLE_ROWS, Rows, Split
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings
from textkiln.heads.head import Head
from textkiln.heads.tuning import tune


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

    def sample(self, title: str = "Embedding") -> Examples:
        return self.rows.embedded(self.encoder, self.split.sample, title)

    def pool(self) -> tuple[list[str], np.ndarray]:
        return self.rows.pool, self.encoder.embed(self.rows.pool, "Embedding unlabelled texts")

    def solver(self, examples: Examples) -> Callable[..., tuple[Head, np.ndarray]]:
        parts = (examples, self.settings, self.rows.names(self.encoder))
        return partial(self.rows.solve, *parts, balance=self.rows.recipe.balance)

    def held_out_scores(self, rows: np.ndarray) -> np.ndarray:
        unseen = np.searchsorted(self.split.sample, rows)
        return self.solver(self.sample("Checking"))(unseen=unseen)[1]

    def guesses(self, examples: Examples) -> Examples:
        return self_training.guess(self.solver(examples), *self.pool())


def pool_confidence(learner: Learner, held_out: HeldOut) -> float:
    """How sure of the unlabelled texts an honest head is, before any has learnt from them."""
    head = held_out.calibrated(learner.solver(learner.sample())()[0], learner.rows)
    return head.probabilities(*learner.pool()).max(axis=1).mean()


def final_head(learner: Learner, held_out: HeldOut, confidence: float) -> tuple[Head, HeldOut]:
    """On all the rows, and with none of them in it. `confidence` is `pool_confidence`."""
    rows, asked = learner.rows, learner.split.asked
    examples = rows.embedded(learner.encoder, np.arange(len(rows.texts)))
    solve = partial(learner.solver(examples), to_store=True)
    if rows.pool:
        head, _ = solve(guesses=learner.guesses(examples))
        # A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
        link = head.link.as_sure_as(head.scores(*learner.pool()), confidence)
        return replace(head, link=link), held_out
    if len(rows.texts) <= SAMPLE_ROWS or not len(learner.split.held):
        head, _ = solve()
    else:
        head, scores = solve(unseen=asked)
        held_out = HeldOut.of(rows, asked, scores)
    return held_out.calibrated(head, rows), held_out
