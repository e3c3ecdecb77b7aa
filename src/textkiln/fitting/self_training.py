"""Learn from unlabelled texts, by guessing their labels and fitting on the guesses too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from textkiln._support.progress import log
from textkiln.heads.examples import Examples
from textkiln.heads.head import Head
from textkiln.tasks.base import Task

MAX_TEXTS = 10_000
_CONFIDENT_SHARE = 0.7
_SOFTNESS = 0.2


def choose_pool(unlabelled: Sequence[str], labelled: Sequence[str], seed: int) -> list[str]:
    known = set(labelled)
    pool = [text for text in dict.fromkeys(unlabelled) if text.strip() and text not in known]
    if extra := len(unlabelled) - len(pool):
        log.info("Left out %s unlabelled texts that are empty, repeated or labelled.", f"{extra:,}")
    if len(pool) > MAX_TEXTS:
        log.info("Using a random %s of %s unlabelled texts.", f"{MAX_TEXTS:,}", f"{len(pool):,}")
        drawn = np.random.default_rng([seed, 2]).permutation(len(pool))[:MAX_TEXTS]
        pool = [pool[row] for row in drawn]
    return pool


def guess(
    solve: Callable[..., tuple[Head, np.ndarray]], texts: list[str], embeddings: np.ndarray
) -> Examples:
    """Guess from the labelled rows, then again from both. Further turns gain nothing, or drift."""
    log.info("Guessing the labels of %s texts.", f"{len(texts):,}")
    guesses = None
    for _ in range(2):
        head, _ = solve(guesses=guesses)
        scores = head.scores(texts, embeddings)
        usual_best = max(float(scores.max(axis=1).mean()), 1e-6)
        temperature = _SOFTNESS * usual_best / math.log(scores.shape[1] + 1)
        guesses = Examples(texts, embeddings, softmax(scores / temperature, axis=1))
    assert guesses
    return guesses


def with_confident(
    texts: list[str], labels: list[Any], guesses: Examples, task: Task
) -> tuple[list[str], list[Any]]:
    """To fine-tune on: each class's surest guesses, and the labelled rows, as about a third."""
    ranked = np.log(np.partition(guesses.targets, -2, axis=1)[:, -2:].clip(1e-30))
    order = np.argsort(ranked[:, 0] - ranked[:, 1], kind="stable")
    guessed = guesses.targets.argmax(axis=1)
    members = (order[guessed[order] == number] for number in np.unique(guessed))
    kept = np.concatenate([rows[: math.ceil(_CONFIDENT_SHARE * len(rows))] for rows in members])
    repeats = max(1, round(len(kept) / 2 / len(texts)))
    return (
        texts * repeats + [guesses.texts[row] for row in kept],
        labels * repeats + [task.labels[number] for number in guessed[kept]],
    )
