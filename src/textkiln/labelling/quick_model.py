"""A head on a frozen encoder, which refits in a moment and scores each row as if it were unseen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from textkiln.audit.verdicts import Verdict, verdicts
from textkiln.encoders.base import Encoder
from textkiln.fitting.class_names import name_examples
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.heads.head import Head
from textkiln.heads.terms.base import Basis
from textkiln.tasks.base import Task

MAX_ROWS = 5000  # Time grows with the cube of the rows.
_ROWS_TO_CALIBRATE = 20
_CHARACTERS = 2000
SETTINGS = Settings(penalty=0.3)


@dataclass(frozen=True)
class Taught:
    """What is known so far."""

    task: Task
    labels: Sequence[tuple[str, Any]]  # of texts, the oldest first
    descriptions: Mapping[Any, str] = field(default_factory=dict)  # of classes


@dataclass(frozen=True)
class QuickModel:
    encoder: Encoder
    head: Head
    taught: Taught
    held_out: np.ndarray  # each labelled text's probabilities, from a head that never saw it

    @classmethod
    def fit(cls, encoder: Encoder, taught: Taught, settings: Settings = SETTINGS) -> Self | None:
        """On the latest rows and the classes' names. None if nothing tells classes apart yet."""
        taught, task = replace(taught, labels=taught.labels[-MAX_ROWS:]), taught.task
        if len(task.labels) < (2 if task.link.exclusive else 1):
            return None
        texts, labels = [text for text, _ in taught.labels], [own for _, own in taught.labels]
        names = name_examples(task.labels, taught.descriptions, encoder)
        if not texts and not names.texts:
            return None
        rows = Examples(texts, encoder.embed(texts), task.matrix(labels))
        solve = Solver(task.link, _CHARACTERS, fewest_rows=1)
        head, scores = solve(rows, settings, names, np.arange(len(texts)))
        if len(texts) >= _ROWS_TO_CALIBRATE:
            head = replace(head, link=head.link.fitted(scores, rows.targets)[0])
        return cls(encoder, head, taught, head.link(scores))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        return self.head.probabilities(texts, self.encoder.embed(texts))

    def gaps(self, vectors: np.ndarray) -> np.ndarray:
        """How far each text is from another answer: for each label, if it may have several."""
        # The n-grams would cost more than they add.
        terms = [term for term in self.head.terms if isinstance(term.features, Basis)]
        scores = replace(self.head, terms=terms).scores((), vectors)
        task, centre = self.taught.task, self.head.link.centre
        if task.several:
            return np.abs(scores - centre)
        return task.margins(scores, task.likeliest(scores, centre), centre)[:, None]

    def unseen(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's probabilities, from a head that has not learnt from it."""
        known = dict(zip((text for text, _ in self.taught.labels), self.held_out, strict=True))
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, self.probabilities(new), strict=True))
        shape = len(texts), len(self.taught.task.labels)
        return np.reshape([known[text] for text in texts], shape)

    def verdicts(self, rows: Sequence[tuple[str, Any]]) -> list[Verdict]:
        return verdicts(self.taught.task, rows, self.unseen([text for text, _ in rows]))
