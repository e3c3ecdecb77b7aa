"""Fit a head on training rows: ridge regression on a kernel, n-grams and the classes' names."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from textkiln.data.duplicates import FEWEST_ROWS, distinct_rows, duplicate_groups
from textkiln.heads.examples import Examples
from textkiln.heads.head import Head, Term
from textkiln.heads.landmarks import solve_with_landmarks
from textkiln.heads.ridge import Problem, solve_exactly
from textkiln.heads.terms.linear import Linear
from textkiln.heads.terms.ngrams import Ngrams
from textkiln.heads.without_rows import centres, without_rows
from textkiln.tasks.links import Link

SMALL_CLASS_ROWS = 100
EXACT_ROWS = 13_000  # where both solvers take about as long; the kernel is then 0.7 GB
LANDMARKS = 4096
ROWS_WORTH_A_NAME = 100
NAME_SHARE = 0.3  # where nearness to the names helps at all
_GUESS_WEIGHT = 0.1
_NGRAM_WEIGHTS = 8_000_000
_NO_ROWS = np.arange(0)


@dataclass(frozen=True)
class Settings:
    ngram_share: float = 0.2
    penalty: float = 0.1
    name_share: float = 0.0  # how much a text's nearness to each class's name counts
    sharpness: float = 2.0


@dataclass
class Solver:
    """Fits heads for one task. It keeps its last texts' n-grams, for the next trial."""

    link: Link
    characters: int  # of a text, that the n-grams read
    fewest_rows: int = FEWEST_ROWS  # behind an n-gram or a centre; 1 if no head is stored
    _last: tuple[list[str], Ngrams, sparse.csr_array] | None = field(default=None, repr=False)

    def __call__(
        self,
        examples: Examples,
        settings: Settings,
        names: Examples | None = None,
        unseen: np.ndarray = _NO_ROWS,
        groups: np.ndarray | None = None,
        balance: float = 0,
        guesses: Examples | None = None,
        to_store: bool = False,
    ) -> tuple[Head, np.ndarray]:
        """An uncalibrated head, and the `unseen` rows' scores from heads that leave them out.

        Those with the same number in `groups`, by default duplicates, are left out together.
        `names` are the classes' names as texts. Only a head `to_store` is sure to hold no row.
        """
        terms = []
        if groups is None:
            groups = duplicate_groups([examples.texts[row] for row in unseen])
        if names is not None:
            if settings.name_share and len(names.texts) == names.targets.shape[1]:
                terms.append(_nearness_to_names(examples, names, settings.name_share))
            sizes = names.targets @ examples.targets.sum(axis=0)
            examples += names[np.flatnonzero(sizes < ROWS_WORTH_A_NAME)]
        labelled, examples = len(examples.texts), examples + guesses if guesses else examples
        texts, embeddings = examples.texts, examples.embeddings
        weights = np.where(np.arange(len(texts)) < labelled, 1, _GUESS_WEIGHT).astype(np.float32)
        weights *= (own_weights := examples.row_weights)
        targets = examples.targets.astype(np.float32)
        sizes = (targets * own_weights[:, None]).sum(axis=0, dtype=np.float64).clip(min=1e-9)
        chance = np.where(targets.any(axis=1), sizes[targets.argmax(axis=1)], len(texts)) ** -0.5
        chance *= own_weights
        targets *= class_targets(sizes.clip(min=1), balance if self.link.exclusive else 0)
        # Ridge regression mends what the terms so far get wrong.
        known = [term.features.scores(texts, embeddings, term.weights) for term in terms]
        targets -= sum(known)
        ngrams, features = self._ngrams(texts, names.texts if names else [], len(sizes))
        scale = np.float32(settings.ngram_share**0.5)
        # Some encoders keep all texts close together; measure nearness against their spread.
        sharpness = settings.sharpness / max(float(embeddings.var(axis=0).sum()), 0.005)
        features = features * scale
        problem = Problem(embeddings, features, targets, sharpness, settings.penalty, weights)
        if exact := len(texts) <= EXACT_ROWS:
            found = solve_exactly(problem, unseen, groups)
        else:
            self._last = None  # So many rows' n-grams are too large to hold twice.
            landmarks = self._landmarks(texts, embeddings, chance)
            found = solve_with_landmarks(problem, unseen, landmarks)
        kernel = Term(found.basis, found.weights)
        if exact and to_store:
            kernel = without_rows(found, distinct_rows(texts), self.fewest_rows)
        head = Head([kernel, *terms, Term(ngrams, found.ngram_weights * scale)], self.link)
        return head, found.unseen_scores + sum(own[unseen] for own in known)

    def _landmarks(self, texts: list[str], vectors: np.ndarray, chance: np.ndarray) -> np.ndarray:
        rows = distinct_rows(texts) if self.fewest_rows > 1 else np.arange(len(texts))
        rng, chance = np.random.default_rng(0), chance[rows] / chance[rows].sum()
        seeds = rng.choice(len(rows), min(LANDMARKS, len(rows)), replace=False, p=chance)
        return centres(vectors[rows], seeds, min(self.fewest_rows, len(rows)))

    def _ngrams(
        self, texts: list[str], public: list[str], classes: int
    ) -> tuple[Ngrams, sparse.csr_array]:
        if not self._last or self._last[0] != texts:
            limit = _NGRAM_WEIGHTS // max(classes, 16)
            ngrams = Ngrams.fit(texts, limit, self.characters, self.fewest_rows, public)
            self._last = texts, ngrams, ngrams(texts)
        return self._last[1:]


def class_targets(sizes: np.ndarray, balance: float) -> np.ndarray:
    """What a row of each class is regressed to.

    A class with few rows covers little of its region, so its scores fall short on new texts.
    Weights cannot mend that in a model that fits its rows almost exactly; higher targets do.
    """
    targets = np.sqrt(1 + balance * SMALL_CLASS_ROWS / sizes)
    return (targets / np.average(targets, weights=sizes)).astype(np.float32)


def _nearness_to_names(examples: Examples, names: Examples, share: float) -> Term:
    """A linear guess from the names alone, at `share` of the targets' spread."""
    directions = (names.embeddings - names.embeddings.mean(axis=0)).T
    nearness = examples.embeddings @ directions
    usual = nearness.mean(axis=0)
    scale = share * examples.targets.std() / max((nearness - usual).std(), 1e-6)
    return Term(Linear(), (scale * np.vstack([directions, -usual])).astype(np.float32))
