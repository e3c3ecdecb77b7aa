"""Fit and calibrate the head on training rows."""

from collections.abc import Sequence

import numpy as np

from textkiln.classifier.calibration import fit_temperature
from textkiln.classifier.head import Head
from textkiln.classifier.ngrams import Ngrams
from textkiln.classifier.ridge import Problem, Solution, solve_exactly, solve_with_landmarks

SHARPNESS = 1.4
PENALTY = 0.1
SMALL_CLASS_ROWS = 100
NGRAM_SHARES = (0.05, 0.2, 0.8)
EXACT_ROWS = 11_000  # whose kernel takes half a gigabyte
LANDMARKS = 4096
TUNING_ROWS = 3000
_NGRAM_WEIGHTS = 8_000_000
_USUAL_TEMPERATURE = 0.1


def fit_head(
    texts: Sequence[str],
    embeddings: np.ndarray,
    classes: np.ndarray,
    unseen: np.ndarray,
    *,
    ngram_share: float,
    balance: float,
    fallback_temperature: float,
    rng: np.random.Generator,
) -> Head:
    """Fit on all rows, and calibrate on `unseen`, rows that the encoder was not trained on."""
    ngrams, solution = _solve(texts, embeddings, classes, unseen, ngram_share, balance, rng)
    temperature = fallback_temperature
    if len(unseen):
        temperature, _ = fit_temperature(solution.unseen_scores, classes[unseen])
    ngram_weights = solution.ngram_weights * np.float32(ngram_share**0.5)
    return Head(solution.basis, solution.weights, temperature, ngrams, ngram_weights)


def tune(
    texts: Sequence[str], embeddings: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """Choose how much n-grams count, by leave-one-out loss on a sample; return its temperature too.

    The embeddings must be from before fine-tuning, which makes them look better than they are.
    """
    rows = rng.permutation(len(texts))[:TUNING_ROWS]
    texts, embeddings = [texts[row] for row in rows], embeddings[rows]
    _, classes, sizes = np.unique(classes[rows], return_inverse=True, return_counts=True)
    asked = np.flatnonzero(sizes[classes] > 1)
    if not len(asked):
        return NGRAM_SHARES[0], _USUAL_TEMPERATURE
    trials = []
    for share in NGRAM_SHARES:
        _, solution = _solve(texts, embeddings, classes, asked, share, 0, rng)
        temperature, loss = fit_temperature(solution.unseen_scores, classes[asked])
        trials.append((loss, share, temperature))
    return min(trials)[1:]


def unseen_loss(
    texts: Sequence[str],
    embeddings: np.ndarray,
    classes: np.ndarray,
    is_unseen: np.ndarray,
    ngram_share: float,
) -> float:
    """The calibrated log loss on the marked rows, each scored by a head that leaves it out."""
    asked = np.flatnonzero(is_unseen)
    if not len(asked):
        return 0.0
    _, solution = _solve(
        texts, embeddings, classes, asked, ngram_share, 0, np.random.default_rng(0)
    )
    return fit_temperature(solution.unseen_scores, classes[asked])[1]


def class_targets(sizes: np.ndarray, balance: float) -> np.ndarray:
    """What a row of each class is regressed to.

    A class with few rows covers little of its region, so its scores fall short on new texts.
    Weights cannot mend that in a model that fits its rows almost exactly; higher targets do.
    """
    targets = np.sqrt(1 + balance * SMALL_CLASS_ROWS / sizes)
    return (targets / np.average(targets, weights=sizes)).astype(np.float32)


def _solve(
    texts: Sequence[str],
    embeddings: np.ndarray,
    classes: np.ndarray,
    asked: np.ndarray,
    ngram_share: float,
    balance: float,
    rng: np.random.Generator,
) -> tuple[Ngrams, Solution]:
    sizes = np.bincount(classes)
    ngrams = Ngrams.fit(texts, limit=_NGRAM_WEIGHTS // max(len(sizes), 16))
    targets = np.zeros((len(classes), len(sizes)), np.float32)
    targets[np.arange(len(classes)), classes] = class_targets(sizes, balance)[classes]
    # Some encoders keep all texts close together; measure nearness against their spread.
    spread = max(float(embeddings.var(axis=0).sum()), 0.005)
    problem = Problem(
        embeddings,
        ngrams(texts) * np.float32(ngram_share**0.5),
        targets,
        SHARPNESS / spread,
        PENALTY,
    )
    if len(classes) <= EXACT_ROWS:
        return ngrams, solve_exactly(problem, asked)
    chance = sizes[classes] ** -0.5
    landmarks = rng.choice(len(classes), LANDMARKS, replace=False, p=chance / chance.sum())
    return ngrams, solve_with_landmarks(problem, asked, landmarks)
