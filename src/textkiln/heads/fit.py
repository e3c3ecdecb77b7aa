"""Fit and calibrate the head on training rows."""

from dataclasses import dataclass, replace

import numpy as np

from textkiln.heads.calibration import fit_temperature
from textkiln.heads.head import Head
from textkiln.heads.ngrams import Ngrams
from textkiln.heads.ridge import Problem, solve_exactly, solve_with_landmarks

SHARPNESS = 2.0
PENALTY = 0.1
SMALL_CLASS_ROWS = 100
NGRAM_SHARES = (0.05, 0.2, 0.8)
EXACT_ROWS = 11_000  # whose kernel takes half a gigabyte
LANDMARKS = 4096
TUNING_ROWS = 3000
_GUESS_WEIGHT = 0.1
_NGRAM_WEIGHTS = 8_000_000
_USUAL_TEMPERATURE = 0.1
_NO_ROWS = np.arange(0)


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    embeddings: np.ndarray
    classes: np.ndarray

    def __add__(self, other: "Examples") -> "Examples":
        vectors = np.vstack([self.embeddings, other.embeddings])
        return Examples(self.texts + other.texts, vectors, np.append(self.classes, other.classes))

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples([self.texts[r] for r in rows], self.embeddings[rows], self.classes[rows])


@dataclass(frozen=True)
class Guesses:
    """Unlabelled texts, each shared out among the classes."""

    texts: list[str]
    embeddings: np.ndarray
    shares: np.ndarray


def tune(examples: Examples, rng: np.random.Generator) -> tuple[float, float]:
    """Choose how much n-grams count, by leave-one-out loss on a sample; return its temperature too.

    The embeddings must be from before fine-tuning, which makes them look better than they are.
    """
    sample = examples[rng.permutation(len(examples.texts))[:TUNING_ROWS]]
    _, classes, sizes = np.unique(sample.classes, return_inverse=True, return_counts=True)
    asked = np.flatnonzero(sizes[classes] > 1)
    if not len(asked):
        return NGRAM_SHARES[0], _USUAL_TEMPERATURE
    trials = []
    for share in NGRAM_SHARES:
        head, loss = solve_head(replace(sample, classes=classes), share, unseen=asked)
        trials.append((loss, share, head.temperature))
    return min(trials)[1:]


def class_targets(sizes: np.ndarray, balance: float) -> np.ndarray:
    """What a row of each class is regressed to.

    A class with few rows covers little of its region, so its scores fall short on new texts.
    Weights cannot mend that in a model that fits its rows almost exactly; higher targets do.
    """
    targets = np.sqrt(1 + balance * SMALL_CLASS_ROWS / sizes)
    return (targets / np.average(targets, weights=sizes)).astype(np.float32)


def solve_head(
    examples: Examples,
    ngram_share: float,
    balance: float = 0,
    *,
    unseen: np.ndarray = _NO_ROWS,
    guesses: Guesses | None = None,
) -> tuple[Head, float]:
    """Fit on all rows, and calibrate on `unseen`, each scored by a head that leaves it out.

    Also returns their log loss. Without such rows that is 0, and the temperature a placeholder.
    """
    texts, embeddings, classes = examples.texts, examples.embeddings, examples.classes
    targets = np.zeros((len(classes), classes.max() + 1), np.float32)
    targets[np.arange(len(classes)), classes] = 1
    weights = np.ones(len(classes), np.float32)
    if guesses:
        texts, embeddings = texts + guesses.texts, np.vstack([embeddings, guesses.embeddings])
        targets = np.vstack([targets, guesses.shares], dtype=np.float32)
        weights = np.append(weights, np.full(len(guesses.texts), _GUESS_WEIGHT, np.float32))
    sizes = targets.sum(axis=0, dtype=np.float64)
    targets *= class_targets(sizes, balance)
    ngrams = Ngrams.fit(texts, limit=_NGRAM_WEIGHTS // max(len(sizes), 16))
    scale = np.float32(ngram_share**0.5)
    # Some encoders keep all texts close together; measure nearness against their spread.
    sharpness = SHARPNESS / max(float(embeddings.var(axis=0).sum()), 0.005)
    problem = Problem(embeddings, ngrams(texts) * scale, targets, sharpness, PENALTY, weights)
    if len(texts) <= EXACT_ROWS:
        solution = solve_exactly(problem, unseen)
    else:
        chance = sizes[targets.argmax(axis=1)] ** -0.5
        rng, wanted = np.random.default_rng(0), min(LANDMARKS, len(texts))
        drawn = rng.choice(len(texts), wanted, replace=False, p=chance / chance.sum())
        solution = solve_with_landmarks(problem, unseen, drawn)
    temperature, loss = _USUAL_TEMPERATURE, 0.0
    if len(unseen):
        temperature, loss = fit_temperature(solution.unseen_scores, classes[unseen])
    ngram_weights = solution.ngram_weights * scale
    return Head(solution.basis, solution.weights, temperature, ngrams, ngram_weights), loss
