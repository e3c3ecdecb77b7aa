"""Fit and calibrate the head on training rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from textkiln.data.duplicates import FEWEST_ROWS, distinct_rows, duplicate_groups
from textkiln.heads.calibration import fit_sigmoid, fit_temperature
from textkiln.heads.examples import Examples, Guesses, indicator
from textkiln.heads.head import Head
from textkiln.heads.landmarks import solve_with_landmarks
from textkiln.heads.ngrams import Ngrams
from textkiln.heads.ridge import Problem, solve_exactly
from textkiln.heads.without_rows import centres, without_rows

SMALL_CLASS_ROWS = 100
EXACT_ROWS = 13_000  # where both solvers take about as long; the kernel is then 0.7 GB
LANDMARKS = 4096
_ROWS_WORTH_A_NAME = 100
_GUESS_WEIGHT = 0.1
_NGRAM_WEIGHTS = 8_000_000
_USUAL_TEMPERATURE = 0.1
_NO_ROWS = np.arange(0)


@dataclass(frozen=True)
class Settings:
    ngram_share: float = 0.2
    penalty: float = 0.1
    name_share: float = 0.0  # how much a text's nearness to each class's name counts
    sharpness: float = 2.0


@dataclass
class Solver:
    """Fits heads for one set of classes. It keeps its last texts' n-grams, for the next trial."""

    count: int  # of classes
    characters: int  # of a text, that the n-grams read
    fewest_rows: int = FEWEST_ROWS  # behind an n-gram or a centre; 1 if no head is stored
    _last: tuple[list[str], Ngrams, sparse.csr_array] | None = field(default=None, repr=False)

    def __call__(
        self,
        examples: Examples,
        settings: Settings,
        names: Examples | None = None,
        unseen: np.ndarray = _NO_ROWS,
        balance: float = 0,
        guesses: Guesses | None = None,
        to_store: bool = False,
    ) -> tuple[Head, np.ndarray]:
        """An uncalibrated head, and the `unseen` rows' scores from heads that leave them out.

        Duplicates among those rows are left out together. `names` are the classes' names as texts.
        Only a head `to_store` is sure to hold no row.
        """
        linear, groups = None, duplicate_groups([examples.texts[row] for row in unseen])
        if names is not None:
            sizes = indicator(examples.classes, self.count).sum(axis=0)
            if settings.name_share and len(names.texts) == self.count:
                linear = _nearness_to_names(examples, names, settings.name_share)
            own_sizes = indicator(names.classes, self.count) @ sizes
            examples += names[np.flatnonzero(own_sizes < _ROWS_WORTH_A_NAME)]
        texts, embeddings, several = examples.texts, examples.embeddings, examples.classes.ndim == 2
        targets = indicator(examples.classes, self.count).astype(np.float32)
        weights = np.ones(len(texts), np.float32)
        if guesses:
            texts, embeddings = texts + guesses.texts, np.vstack([embeddings, guesses.embeddings])
            targets = np.vstack([targets, guesses.shares], dtype=np.float32)
            weights = np.append(weights, np.full(len(guesses.texts), _GUESS_WEIGHT, np.float32))
        sizes = targets.sum(axis=0, dtype=np.float64).clip(min=1e-9)
        chance = np.where(targets.any(axis=1), sizes[targets.argmax(axis=1)], len(texts)) ** -0.5
        targets *= class_targets(sizes.clip(min=1), 0 if several else balance)
        known = _NO_ROWS if linear is None else embeddings @ linear[:-1] + linear[-1]
        if linear is not None:
            targets -= known
        ngrams, features = self._ngrams(texts, names.texts if names else [])
        scale = np.float32(settings.ngram_share**0.5)
        # Some encoders keep all texts close together; measure nearness against their spread.
        sharpness = settings.sharpness / max(float(embeddings.var(axis=0).sum()), 0.005)
        features = features * scale
        problem = Problem(embeddings, features, targets, sharpness, settings.penalty, weights)
        if len(texts) <= EXACT_ROWS:
            found = solve_exactly(problem, unseen, groups)
            if to_store:
                found = without_rows(found, distinct_rows(texts), self.fewest_rows)
        else:
            self._last = None  # So many rows' n-grams are too large to hold twice.
            found = solve_with_landmarks(
                problem, unseen, self._landmarks(texts, embeddings, chance)
            )
        parts: Any = (ngrams, found.ngram_weights * scale, linear, 0.5 if several else None)
        scores = found.unseen_scores if linear is None else found.unseen_scores + known[unseen]
        return Head(found.basis, found.weights, _USUAL_TEMPERATURE, *parts), scores

    def _landmarks(self, texts: list[str], vectors: np.ndarray, chance: np.ndarray) -> np.ndarray:
        rows = distinct_rows(texts) if self.fewest_rows > 1 else np.arange(len(texts))
        rng, chance = np.random.default_rng(0), chance[rows] / chance[rows].sum()
        seeds = rng.choice(len(rows), min(LANDMARKS, len(rows)), replace=False, p=chance)
        return centres(vectors[rows], seeds, min(self.fewest_rows, len(rows)))

    def _ngrams(self, texts: list[str], public: list[str]) -> tuple[Ngrams, sparse.csr_array]:
        if not self._last or self._last[0] != texts:
            limit = _NGRAM_WEIGHTS // max(self.count, 16)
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


def log_loss(scores: np.ndarray, classes: np.ndarray) -> float:
    """At the best calibration."""
    return (fit_sigmoid if classes.ndim == 2 else fit_temperature)(scores, classes)[-1]


def calibrate(head: Head, scores: np.ndarray, classes: np.ndarray) -> Head:
    if classes.ndim == 1:
        return replace(head, temperature=fit_temperature(scores, classes)[0])
    temperature, centre, _ = fit_sigmoid(scores, classes)
    return replace(head, temperature=temperature, centre=centre)


def _nearness_to_names(examples: Examples, names: Examples, share: float) -> np.ndarray:
    """A linear guess from the names alone, at `share` of the targets' spread. Ridge mends it."""
    directions = (names.embeddings - names.embeddings.mean(axis=0)).T
    nearness = examples.embeddings @ directions
    usual, count = nearness.mean(axis=0), len(names.texts)
    scale = share * indicator(examples.classes, count).std() / max((nearness - usual).std(), 1e-6)
    return (scale * np.vstack([directions, -usual])).astype(np.float32)
