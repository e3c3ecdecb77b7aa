"""A head on a frozen encoder, which refits in a moment and scores each row as if it were unseen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textkiln.audit.verdicts import Judge, Verdict
from textkiln.encoders.base import Encoder
from textkiln.fitting.targets import Targets
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver, calibrate
from textkiln.heads.head import Head
from textkiln.scores import label_matrix

MAX_ROWS = 5000  # Time grows with the cube of the rows.
_ROWS_TO_CALIBRATE = 20
_CHARACTERS = 2000
_SETTINGS = Settings(penalty=0.3)


@dataclass(frozen=True)
class Taught:
    """What is known so far. With `multi_label` each text has a list of labels."""

    classes: Mapping[Any, str]  # with their descriptions
    labels: Sequence[tuple[str, Any]]  # of texts, the oldest first
    multi_label: bool = False


@dataclass(frozen=True)
class QuickModel:
    encoder: Encoder
    head: Head
    taught: Taught
    held_out: np.ndarray  # each labelled text's probabilities, from a head that never saw it

    @classmethod
    def fit(cls, encoder: Encoder, taught: Taught, settings: Settings = _SETTINGS) -> Self | None:
        """On the latest rows and the classes' names. None if nothing tells classes apart yet."""
        taught, names = replace(taught, labels=taught.labels[-MAX_ROWS:]), list(taught.classes)
        if len(names) < (1 if taught.multi_label else 2):
            return None
        texts, labels = [text for text, _ in taught.labels], [own for _, own in taught.labels]
        numbers = {name: number for number, name in enumerate(names)}
        classes = (
            label_matrix(labels, names)
            if taught.multi_label
            else np.array([numbers[label] for label in labels], np.int64)
        )
        said, theirs = Targets(names, classes, taught.classes).names_as_texts()
        if not texts and not said:
            return None
        rows = Examples(texts, encoder.embed(texts), classes)
        named = Examples(said, encoder.embed(said), theirs)
        solve = Solver(len(names), _CHARACTERS, fewest_rows=1)
        head, scores = solve(rows, settings, named, np.arange(len(texts)))
        if len(texts) >= _ROWS_TO_CALIBRATE:
            head = calibrate(head, scores, classes)
        return cls(encoder, head, taught, head.calibrated(scores))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        return self.head.probabilities(texts, self.encoder.embed(texts))

    def margins(self, vectors: np.ndarray) -> np.ndarray:
        """How far each text is from another answer. The n-grams would cost more than they add."""
        scores = replace(self.head, ngrams=None).scores((), vectors)
        if self.head.centre is not None:
            return np.abs(scores - self.head.centre).min(axis=1)
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return first - second

    def verdicts(self, rows: Sequence[tuple[str, Any]]) -> list[Verdict]:
        """On labelled texts, each by a head that has not learnt from it."""
        known = dict(zip((text for text, _ in self.taught.labels), self.held_out, strict=True))
        if new := [text for text, _ in rows if text not in known]:
            known.update(zip(new, self.probabilities(new), strict=True))
        labels = [label for _, label in rows]
        judge = Judge(lambda texts: [known[t] for t in texts], labels, self.taught.classes, None)
        return judge.verdicts(
            [(n, text) for n, (text, _) in enumerate(rows)], lambda *_, **__: None
        )
