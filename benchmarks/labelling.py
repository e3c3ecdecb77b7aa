"""From no labels to a model: class names alone, and chosen labels.

A set's own labels play the person who labels.
"""

import random

import numpy as np
from harness import OPTIONS, chosen, main, percent, remembered, seeds, size
from internals import LabellingHead, embedding_once
from sets import columns, every_row, read, shuffled

from textkiln import ActiveLearner, TextClassifier

SETS = {"banking-all": "Banking77", "hwu64": "HWU64", "trec": "TREC"}
WAYS = ("textkiln", "Least margin", "Random")
MARKS = (77, 154, 385, 770, 1155, 1540)


def load(name, seed):
    """The pool less a twentieth, the rows to score on, and the classes."""
    pool, test = every_row(name), read(name, "test")
    classes = sorted(set(columns(pool)[1]))
    if OPTIONS.validation:
        pool = shuffled(pool)
        test, pool = pool[: len(pool) // 5], pool[len(pool) // 5 :]
    return random.Random(seed).sample(pool, round(0.95 * len(pool))), test, classes


@remembered
@embedding_once()
def from_names(name, seed, with_pool):
    pool, test, classes = load(name, seed)
    model = TextClassifier().fit(classes=classes, unlabelled=columns(pool)[0] if with_pool else [])
    return model.score(*columns(test))


def names():
    yield "Data", "Names alone", "With the pool unlabelled"
    for name in chosen(SETS):
        runs = ([from_names(name, seed, p) for seed in seeds()] for p in (False, True))
        yield SETS[name], *(percent(*scores) for scores in runs)


def chosen_rows(way, pool, classes, seed, total):
    texts, labels = columns(pool)
    if way == "Random":
        return pool[:total]
    rows = []
    if way == "textkiln":
        learner = ActiveLearner(texts, classes, seed=seed)
        while len(rows) < total:
            rows += (new := learner.suggest(MARKS[0]))
            learner.teach(new, [labels[row] for row in new])
        return [pool[row] for row in rows]
    while len(rows) < total:
        margins = LabellingHead([pool[row] for row in rows], classes).margins(texts)
        margins[rows] = np.inf
        rows += np.argsort(margins)[: MARKS[0]].tolist()
    return [pool[row] for row in rows]


@remembered
@embedding_once()
def learning_curve(name, way, seed):
    (pool, test, classes), marks = load(name, seed), size(MARKS, MARKS[:2])
    rows, (texts, right) = chosen_rows(way, pool, classes, seed, marks[-1]), columns(test)
    guesses = (LabellingHead(rows[:mark], classes).predict(texts) for mark in marks)
    return [np.mean(np.array(own) == right) for own in guesses]


def choosing():
    yield "Data", "Chosen by", *(f"{mark:,}" for mark in size(MARKS, MARKS[:2]))
    for name in chosen(SETS):
        for way in WAYS:
            curves = [learning_curve(name, way, seed) for seed in seeds()]
            yield SETS[name], way, *map(percent, np.mean(curves, axis=0))


if __name__ == "__main__":
    main(names, choosing, one_core=True)
