"""What unlabelled texts show, as judged by a head that has not learnt from them."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner
from textkiln.heads import doubt
from textkiln.tasks.links import OpenSoftmax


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
        usual = held_out.usual(rows).get("familiarity", doubt.USUAL_FAMILIARITY)
        informed = link.expecting(doubt.off_topic_share(link, scores, usual))
        familiar = informed.familiarity(scores) >= 0.5
        if not familiar.all():
            texts = count(int((~familiar).sum()), "unlabelled text")
            log.info("Not learning from %s that may fit no class.", texts)
        return cls(rows.pool, scores, informed if link.other else link, familiar)

    @property
    def to_learn(self) -> list[str]:
        return list(compress(self.texts, self.familiar))

    def link_for(self, scores: np.ndarray) -> OpenSoftmax:
        """As sure of these texts as the first head was.

        A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
        """
        link = doubt.carried_over(self.link, self.scores, scores)
        if not self.familiar.any():
            return link
        confidence = self.link.closed(self.scores[self.familiar]).max(axis=1).mean()
        closed = link.closed.as_sure_as(scores[self.familiar], confidence)
        return replace(link, temperature=closed.temperature)
