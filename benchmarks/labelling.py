"""From no labels to a model: class names alone, chosen labels, wrong labels and explanations.

A set's own labels play the person who labels.
"""

import pickle
import random
import re
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import numpy as np
from harness import ENGLISH, OPTIONS, chosen, main, percent, remembered, seeds, size, work
from sets import columns, every_row, read, shuffled, write_table

from textkiln import ActiveLearner, TextClassifier
from textkiln._support.atomic import atomic_path
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.options import TableOptions
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting.preparation import load_frozen
from textkiln.fitting.recipe import Recipe
from textkiln.labelling.check import check_labels
from textkiln.labelling.pool import text_id
from textkiln.labelling.project import open_project
from textkiln.labelling.quick_model import QuickModel, Taught
from textkiln.labelling.spreadsheet import add_next

SETS = {"banking-all": "Banking77", "hwu64": "HWU64", "trec": "TREC"}
WAYS = ("textkiln", "Least margin", "Random")
MARKS = (77, 154, 385, 770, 1155, 1540)


@cache
def vectors():
    path = work() / "labelling-vectors.pickle"
    return path, pickle.loads(path.read_bytes()) if path.exists() else defaultdict(dict)


@contextmanager
def embedding_once():
    """While no encoder is fine-tuned, a text's vector can be kept, also on disk."""
    (path, kept), embed = vectors(), TransformerEncoder.embed
    before = sum(map(len, kept.values()))

    def recall(self, texts, title=None):
        own = kept[self.model.name_or_path]
        if new := [text for text in dict.fromkeys(texts) if text not in own]:
            own.update(zip(new, embed(self, new), strict=True))
        return np.array([own[text] for text in texts], np.float32).reshape(-1, self.width)

    with patch.object(TransformerEncoder, "embed", recall):
        yield
    if sum(map(len, kept.values())) > before:
        with atomic_path(path) as draft:
            draft.write_bytes(pickle.dumps(kept))


def measurement(function):
    return remembered(embedding_once()(function))


def load(name, seed, held_out=False):
    """The pool less a twentieth, the rows to score on, and the classes."""
    pool, test = every_row(name), read(name, "test")
    classes = sorted(set(columns(pool)[1]))
    if OPTIONS.validation or held_out:
        pool = shuffled(pool)
        test, pool = pool[: len(pool) // 5], pool[len(pool) // 5 :]
    return random.Random(seed).sample(pool, round(0.95 * len(pool))), test, classes


@cache
def minilm():
    return load_frozen([ENGLISH], Recipe(), "cpu")[1]


def quick_model(rows, classes):
    return QuickModel.fit(minilm(), Taught(dict.fromkeys(classes, ""), rows))


def quick_accuracy(rows, classes, test):
    guesses = quick_model(rows, classes).probabilities(columns(test)[0]).argmax(axis=1)
    return mean(classes[guess] == label for guess, (_, label) in zip(guesses, test, strict=True))


@measurement
def from_names(name, seed, with_pool):
    pool, test, classes = load(name, seed)
    model = TextClassifier().fit(classes=classes, unlabelled=columns(pool)[0] if with_pool else [])
    scores = model._model.score(model.predict_proba(columns(test)[0]), columns(test)[1])
    return scores["accuracy"], scores["calibration_error"]


def names():
    yield "Data", "Names alone", "With the pool unlabelled", "Calibration error of each"
    for name in chosen(SETS):
        runs = np.array([[from_names(name, seed, p) for seed in seeds()] for p in (False, True)])
        errors = " and ".join(f"{100 * error:.0f}" for error in runs[:, :, 1].mean(axis=1))
        yield SETS[name], *(percent(*scores) for scores in runs[:, :, 0]), errors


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
    embedded = minilm().embed(texts)
    while len(rows) < total:
        margins = quick_model([pool[row] for row in rows], classes).margins(embedded)
        margins[rows] = np.inf
        rows += np.argsort(margins)[: MARKS[0]].tolist()
    return [pool[row] for row in rows]


@measurement
def learning_curve(name, way, seed):
    (pool, test, classes), marks = load(name, seed), size(MARKS, MARKS[:2])
    rows = chosen_rows(way, pool, classes, seed, marks[-1])
    return [quick_accuracy(rows[:mark], classes, test) for mark in marks]


def choosing():
    yield "Data", "Chosen by", *(f"{mark:,}" for mark in size(MARKS, MARKS[:2]))
    for name in chosen(SETS):
        for way in WAYS:
            curves = [learning_curve(name, way, seed) for seed in seeds()]
            yield SETS[name], way, *map(percent, np.mean(curves, axis=0))


@remembered
def trained_by_default(count, seed):
    pool, test, classes = load("banking-all", seed)
    with embedding_once():
        rows = chosen_rows("textkiln", pool, classes, seed, count)
    return (
        TextClassifier(size("standard", "fast"), seed=seed)
        .fit(*columns(rows))
        .score(*columns(test))
    )


def then_training():
    counts = size((385, 770), (77,))
    yield "Chosen labels of Banking77", *counts
    yield "Accuracy after `train`", *(percent(trained_by_default(count, 0)) for count in counts)


def turns(pool, test, classes, count):
    """`label --next 150` again and again: each turn's curve, labels and true accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        write_table(source := Path(folder, "pool.csv"), [("text", "truth"), *pool])
        given = (Path(folder, "labels.csv"), TableOptions(), dict.fromkeys(classes, ""), False)
        with open_project(source, *given) as project:
            truth = dict(pool)
            for _ in range(count):
                if curve := add_next(project, 150, [ENGLISH], "cpu")[1]:
                    rows = project.taught().labels
                    yield curve, len(rows), quick_accuracy(rows, classes, test)
                project.file.change({key: (truth[project.text(key)],) for key in project.pending})


@measurement
def advice(name, seed):
    # The estimate is of the pool's texts, and a test file's are often easier.
    pool, test, classes = load(name, seed, held_out=True)
    # The random texts follow from the pool alone, so each seed needs a pool of its own.
    pool = [row for row in pool if (int(text_id(row[0]), 16) > seed * 2**64 // 8)]
    found = list(turns(pool, test, classes, size(15, 2)))
    stop = next(((count, score) for curve, count, score in found if curve.levelled), None)
    return {
        "gap": mean(curve.points[-1][1] - score for curve, _, score in found),
        "holds": np.mean([c.interval[0] <= score <= c.interval[1] for c, _, score in found]),
        "stop": stop and stop[0],
        "gain": stop and found[-1][2] - stop[1],
    }


def stopping():
    yield "Data", "Estimate less accuracy", "Its interval holds", "Says stop at", "Gain by 2,100"
    for name in chosen(SETS):
        runs = [advice(name, seed) for seed in seeds()]
        gains = [run["gain"] for run in runs if run["stop"]]
        yield (
            SETS[name],
            f"{100 * mean(run['gap'] for run in runs):+.1f}",
            f"{mean(run['holds'] for run in runs):.0%}",
            "; ".join(f"{run['stop']:,}" if run["stop"] else "later" for run in runs),
            percent(*gains) if gains else "",
        )


@measurement
def flips_found(name, each, seed):
    (pool, _, classes), rng = load(name, seed), random.Random(seed)
    texts, labels = columns([r for c in classes for r in [r for r in pool if r[1] == c][:each]])
    flipped, wrong = rng.sample(range(len(texts)), len(texts) // 10), list(labels)
    for row in flipped:
        wrong[row] = rng.choice([c for c in classes if c != labels[row]])
    lines = list(range(len(texts)))
    before, after = (
        check_labels(Labelled("text", "label", "line", texts, own, lines))["suspects"]
        for own in (labels, wrong)
    )
    found = sum(suspect["line"] in flipped for suspect in after[: len(flipped)])
    return found / len(flipped), len(before) / len(texts)


def suspects():
    yield "Data", "Rows a class", "Flipped among those suspects", "Suspects in the clean rows"
    for name in chosen(SETS):
        for each in size((10, 40), (10,)):
            runs = np.array([flips_found(name, each, seed) for seed in seeds()])
            yield SETS[name], each, *(percent(*shares) for shares in runs.T)


@measurement
def confidence_lost(name, seed):
    (pool, test, _), rng = load(name, seed), random.Random(seed)
    model = TextClassifier("fast", model=ENGLISH).fit(*columns(pool[:770]))
    texts = rng.sample(columns(test)[0], size(200, 10))
    before = model.predict_proba(texts)
    ranked = [[word for word, _ in own] for own in model.explain(texts, 2)]
    distinct = [sorted(set(re.findall(r"[\w']+", text.lower()))) for text in texts]
    drawn = [rng.sample(words, min(2, len(words))) for words in distinct]
    after = [model.predict_proba(list(map(without, texts, words))) for words in (ranked, drawn)]
    return [(before - own)[range(len(texts)), before.argmax(axis=1)].mean() for own in after]


def explanations():
    yield "Data", "Without the first two words", "Without two at random", "Ratio"
    for name in chosen(SETS):
        first, second = np.mean([confidence_lost(name, seed) for seed in seeds()], axis=0)
        yield SETS[name], percent(first), percent(second), f"{first / second:.1f}"


def without(text, words):
    for word in words:
        text = re.sub(rf"(?i)(?<![\w']){re.escape(word)}(?![\w'])", "", text)
    return " ".join(text.split())


if __name__ == "__main__":
    main(names, choosing, then_training, stopping, suspects, explanations, one_core=True)
