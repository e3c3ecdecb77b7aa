"""What unlabelled texts show, as judged by a head that has not learnt from them."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner
from textkiln.fitting.neighbours import nearest
from textkiln.heads import doubt
from textkiln.heads.class_means import LEAST_SPREAD
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings
from textkiln.heads.head import Head
from textkiln.tasks.links import OpenSoftmax

_NEIGHBOURS, _TEXTS_A_NEIGHBOUR, _CROWDING = 10, 15, 0.5
_MENDING = Settings(penalty=0.2)


@dataclass(frozen=True)
class Traffic:
    texts: list[str]
    scores: np.ndarray
    link: OpenSoftmax
    familiar: np.ndarray  # marks the texts to learn from

    @classmethod
    def of(cls, learner: Learner, held_out: HeldOut) -> Self:
        rows, link = learner.rows, held_out.link(learner.rows)
        assert isinstance(link, OpenSoftmax)
        learner.encoder.remember(rows.pool, "Embedding unlabelled texts")
        scores = learner.scores(learner.head(learner.learnt_sample)[0], rows.pool)
        informed = doubt.suited_to(link, scores, held_out.with_a_class(rows))
        scores += _evidence_of_neighbours(scores.max(axis=1), learner.encoder.embed(rows.pool))
        familiar = informed.familiarity(scores) >= 0.5
        if not familiar.all():
            texts = count(int((~familiar).sum()), "unlabelled text")
            log.info("Not learning from %s that may fit no class.", texts)
        return cls(rows.pool, scores, informed if link.other else link, familiar)

    @property
    def to_learn(self) -> list[str]:
        return list(compress(self.texts, self.familiar))

    def doubting(self, head: Head, learner: Learner) -> Head:
        """Learning from guesses makes every text near them familiar. One more term undoes that."""
        rows, best = learner.rows, learner.scores(head, self.texts).max(axis=1)
        known = [rows.texts[row] for row in learner.learnt_sample]
        change = np.append(self.scores.max(axis=1) - best, np.zeros(len(known)))[:, None]
        examples = Examples(texts := self.texts + known, learner.encoder.embed(texts), change)
        mending, _ = rows.solve(examples, _MENDING, to_store=True)
        head = replace(head, terms=[*head.terms, *mending.terms])
        return replace(head, link=self._link_for(learner.scores(head, self.texts)))

    def _link_for(self, scores: np.ndarray) -> OpenSoftmax:
        """As sure of these texts as the first head was.

        A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
        """
        link = doubt.carried_over(self.link, self.scores, scores)
        if not self.familiar.any():
            return link
        confidence = self.link.closed(self.scores[self.familiar]).max(axis=1).mean()
        closed = link.closed.as_sure_as(scores[self.familiar], confidence)
        return replace(link, temperature=closed.temperature)


def _evidence_of_neighbours(best: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """What to add to each text's scores. The best scores stay the same ones, in another order.

    Off-topic texts come in groups. So a text is less familiar if its neighbours are, and if it
    lies much closer to them than to the labelled rows.
    """
    if not (count := min(_NEIGHBOURS, len(best) // _TEXTS_A_NEIGHBOUR)):
        return np.zeros((len(best), 1), best.dtype)
    near, spread = nearest(vectors, count), max(vectors.var(axis=0).sum(), LEAST_SPREAD)
    closeness = sum(np.einsum("ij,ij->i", vectors, vectors[column]) for column in near.T)
    judged = best + (best[near].sum(axis=1) - best - _CROWDING * closeness / spread) / count
    return (np.sort(best)[np.argsort(np.argsort(judged))] - best)[:, None]
