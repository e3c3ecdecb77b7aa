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
MARKS = (50, 100, 200, 400, 600, 1000, 1500)


def load(name, seed):
    """The pool less a twentieth, the rows to score on, and the classes."""
    pool, test = every_row(name), read(name, "test")
    classes = sorted({own for _, label in pool + test for own in np.ravel(label).tolist()})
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


def chosen_rows(way, pool, classes, several, seed, total):
    (texts, labels), rows = columns(pool), []
    if way == "Random":
        return pool[:total]
    if way == "textkiln":
        learner = ActiveLearner(texts, classes, multi_label=several, seed=seed)
    while len(rows) < min(total, len(pool)):
        if way == "textkiln":
            rows += (new := learner.suggest(MARKS[0]))
            learner.teach(new, [labels[row] for row in new])
        else:
            margins = LabellingHead([pool[row] for row in rows], classes, several).margins(texts)
            margins[rows] = np.inf
            rows += np.argsort(margins)[: MARKS[0]].tolist()
    return [pool[row] for row in rows]


@remembered
@embedding_once()
def learning_curve(name, way, seed):
    (pool, test, classes), several = load(name, seed), name == "nlupp"
    marks = size(MARKS if way == "Random" else MARKS[:-2], MARKS[:1])
    rows = chosen_rows(way, pool, classes, several, seed, marks[-1])
    return [LabellingHead(rows[:mark], classes, several).score(*columns(test)) for mark in marks]


def choosing():
    yield "Data", "Chosen by", *(f"{mark:,}" for mark in MARKS)
    for name in chosen(titles := SETS | {"nlupp": "NLU++"}):
        for way in WAYS:
            curve = np.mean([learning_curve(name, way, seed) for seed in seeds()], axis=0)
            yield titles[name], way, *map(percent, curve), *[""] * (len(MARKS) - len(curve))


if __name__ == "__main__":
    main(names, choosing, one_core=True)
