"""From no labels to a model: class names alone, chosen labels, wrong labels and explanations.

A set's own labels play the person who labels.
"""

import argparse
import json
import pickle
import random
import re
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import mean

import common
import numpy as np
from common import ENGLISH, WORK, columns, percent, print_header, print_row, read_pairs

from textkiln import ActiveLearner, TextClassifier
from textkiln.classifier.preparation import load_frozen
from textkiln.classifier.recipe import Recipe
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.labelling.check import check_labels
from textkiln.labelling.pool import text_id
from textkiln.labelling.project import open_project
from textkiln.labelling.quick_model import QuickModel, Taught
from textkiln.labelling.spreadsheet import add_next
from textkiln.report.charts import line_chart
from textkiln.tables.labelled import Labelled
from textkiln.tables.options import TableOptions

SETS = {
    "banking77": (["banking77/train.csv"], "banking77/test.csv"),
    **{
        name: ([f"suite/{name}/train.csv", f"suite/{name}/pool.csv"], f"suite/{name}/test.csv")
        for name in ("hwu64", "trec")
    },
}
TURN = 77
PARTS = ("names", "choosing", "stopping", "suspects", "explanations")


@contextmanager
def embedding_once():
    """No encoder is fine-tuned in this process, so a text's vector can be kept, also on disk."""
    path, embed = WORK / "labelling-vectors.pickle", TransformerEncoder.embed
    kept = pickle.loads(path.read_bytes()) if path.exists() else defaultdict(dict)

    def remembered(self, texts, title=None):
        own = kept[self.model.name_or_path]
        if new := [text for text in dict.fromkeys(texts) if text not in own]:
            own.update(zip(new, embed(self, new), strict=True))
        return np.array([own[text] for text in texts], np.float32).reshape(-1, self.width)

    TransformerEncoder.embed = remembered
    try:
        yield
    finally:
        WORK.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(kept))


def load(name, seed, options, held_out=False):
    """The pool less a twentieth, the rows to score on, and the classes."""
    pool = [row for file in SETS[name][0] for row in read_pairs(file)]
    classes, test = sorted(set(columns(pool)[1])), read_pairs(SETS[name][1])
    if options.validation or held_out:
        pool = common.shuffled(pool)
        test, pool = pool[: len(pool) // 5], pool[len(pool) // 5 :]
    pool = random.Random(seed).sample(pool, round(0.95 * len(pool)))
    return (
        (pool[:800], common.shuffled(test)[:200], classes)
        if options.quick
        else (pool, test, classes)
    )


@cache
def minilm():
    return load_frozen([ENGLISH], Recipe(), "cpu")[1]


def quick_model(rows, classes):
    return QuickModel.fit(minilm(), Taught(dict.fromkeys(classes, ""), rows))


def quick_accuracy(rows, classes, test):
    guesses = quick_model(rows, classes).probabilities(columns(test)[0]).argmax(axis=1)
    return mean(classes[guess] == label for guess, (_, label) in zip(guesses, test, strict=True))


def names(options):
    print_header("Set", "Names alone", "With the pool unlabelled", "Calibration error of each")
    for name in options.data:
        scores, errors = [], []
        for seed in options.seeds:
            pool, test, classes = load(name, seed, options)
            models = [
                TextClassifier().fit(classes=classes, unlabelled=u) for u in ([], columns(pool)[0])
            ]
            found = [
                m._model.score(m.predict_proba(columns(test)[0]), columns(test)[1]) for m in models
            ]
            scores.append([own["accuracy"] for own in found])
            errors.append([own["calibration_error"] for own in found])
        both = " and ".join(f"{100 * error:.0f}" for error in np.mean(errors, axis=0))
        print_row(name, *map(percent, zip(*scores, strict=True)), both)


def chosen_rows(way, pool, classes, seed, total):
    texts, labels = columns(pool)
    if way == "Random":
        return pool[:total]
    rows = []
    if way == "textkiln":
        learner = ActiveLearner(texts, classes, seed=seed)
        while len(rows) < total:
            rows += (new := learner.suggest(TURN))
            learner.teach(new, [labels[row] for row in new])
        return [pool[row] for row in rows]
    vectors = minilm().embed(texts)
    while len(rows) < total:
        margins = quick_model([pool[row] for row in rows], classes).margins(vectors)
        margins[rows] = np.inf
        rows += np.argsort(margins)[:TURN].tolist()
    return [pool[row] for row in rows]


def trained_by_default(rows, test, seed):
    with tempfile.TemporaryDirectory() as folder:
        for name, own in (("train", rows), ("test", test)):
            common.write_table(f"{folder}/{name}.csv", [("text", "label"), *own])
        common.run_command(
            "train", f"{folder}/train.csv", "--out", f"{folder}/model", "--seed", seed
        )
        output = common.run_command("evaluate", f"{folder}/model", f"{folder}/test.csv", "--json")
    return json.loads(output[0])["accuracy"]


def choosing(options):
    marks = [77, 154] if options.quick else [77, 154, 385, 770, 1155, 1540]
    print_header("Set", "Chosen by", *(f"{mark:,}" for mark in marks))
    for name in options.data:
        lines, tuned = {}, []
        for way in ("textkiln", "Least margin", "Random"):
            scores = []
            for seed in options.seeds:
                pool, test, classes = load(name, seed, options)
                rows = chosen_rows(way, pool, classes, seed, marks[-1])
                scores.append([quick_accuracy(rows[:mark], classes, test) for mark in marks])
                if (
                    way == "textkiln"
                    and name == "banking77"
                    and not (options.quick or options.validation)
                ):
                    tuned.append(
                        [trained_by_default(rows[:mark], test, seed) for mark in (385, 770)]
                    )
            print_row(name, way, *map(percent, zip(*scores, strict=True)))
            lines[way] = list(zip(marks, np.mean(scores, axis=0), strict=True))
        if tuned:
            print_row(
                name,
                "textkiln, then plain `train`",
                "",
                "",
                *map(percent, zip(*tuned, strict=True)),
                "",
                "",
            )
        (WORK / f"labelling-{name}.svg").write_text(
            line_chart(lines, "Labels", "Accuracy", {}, True)
        )


def turns(pool, test, classes, count):
    """`label --next 150` again and again: each turn's curve, labels and true accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        common.write_table(source := Path(folder, "pool.csv"), [("text", "truth"), *pool])
        given = (Path(folder, "labels.csv"), TableOptions(), dict.fromkeys(classes, ""), False)
        with open_project(source, *given) as project:
            truth = dict(pool)
            for _ in range(count):
                if curve := add_next(project, 150, [ENGLISH], "cpu")[1]:
                    rows = project.taught().labels
                    yield curve, len(rows), quick_accuracy(rows, classes, test)
                project.file.change({key: (truth[project.text(key)],) for key in project.pending})


def stopping(options):
    print_header("Set", "Estimate less accuracy", "Interval holds", "Says stop at", "Gain by 2,100")
    for name in options.data:
        gaps, holds, stops, gains = [], [], [], []
        for seed in options.seeds:
            # The estimate is of the pool's texts, and a test file's are often easier.
            pool, test, classes = load(name, seed, options, held_out=True)
            # The random texts follow from the pool alone, so each seed needs a pool of its own.
            pool = [row for row in pool if (int(text_id(row[0]), 16) > seed * 2**64 // 8)]
            found = list(turns(pool, test, classes, 3 if options.quick else 15))
            gaps += [curve.points[-1][1] - score for curve, _, score in found]
            holds += [curve.interval[0] <= score <= curve.interval[1] for curve, _, score in found]
            stop = next(((size, score) for curve, size, score in found if curve.levelled), None)
            stops.append(f"{stop[0]:,}" if stop else "later")
            gains += [found[-1][2] - stop[1]] if stop else []
        gap, gain = f"{100 * mean(gaps):+.1f}", percent(gains) if gains else ""
        print_row(name, gap, f"{mean(holds):.0%}", "; ".join(stops), gain)


def suspects(options):
    print_header(
        "Set", "Rows a class", "Flipped among as many suspects", "Suspects in the clean rows"
    )
    for name in options.data:
        for size in (10,) if options.quick else (10, 40):
            shares, clean = [], []
            for seed in options.seeds:
                pool, _, classes = load(name, seed, options)
                rng = random.Random(seed)
                texts, labels = columns(
                    [r for c in classes for r in [r for r in pool if r[1] == c][:size]]
                )
                flipped, wrong = rng.sample(range(len(texts)), len(texts) // 10), list(labels)
                for row in flipped:
                    wrong[row] = rng.choice([c for c in classes if c != labels[row]])
                lines = list(range(len(texts)))
                before, after = (
                    check_labels(Labelled("text", "label", "line", texts, own, lines))["suspects"]
                    for own in (labels, wrong)
                )
                shares.append(
                    sum(s["line"] in flipped for s in after[: len(flipped)]) / len(flipped)
                )
                clean.append(len(before) / len(texts))
            print_row(name, size, percent(shares), percent(clean))


def explanations(options):
    print_header("Set", "Without the first two words", "Without two at random", "Ratio")
    for name in options.data:
        drops = []
        for seed in options.seeds:
            pool, test, _ = load(name, seed, options)
            model = TextClassifier("fast", model=ENGLISH).fit(*columns(pool[:770]))
            rng = random.Random(seed)
            texts = rng.sample(columns(test)[0], 20 if options.quick else 200)
            before = model.predict_proba(texts)
            ranked = [[word for word, _ in own] for own in model.explain(texts, 2)]
            distinct = [sorted(set(re.findall(r"[\w']+", text.lower()))) for text in texts]
            drawn = [rng.sample(words, min(2, len(words))) for words in distinct]
            after = [
                model.predict_proba(list(map(without, texts, words))) for words in (ranked, drawn)
            ]
            drops.append(
                [(before - own)[range(len(texts)), before.argmax(axis=1)].mean() for own in after]
            )
        first, second = np.mean(drops, axis=0)
        print_row(name, *map(percent, zip(*drops, strict=True)), f"{first / second:.1f}")


def without(text, words):
    for word in words:
        text = re.sub(rf"(?i)(?<![\w']){re.escape(word)}(?![\w'])", "", text)
    return " ".join(text.split())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--validation", action="store_true", help="score on rows in no test file")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", nargs="+", choices=SETS, default=list(SETS))
    options = parser.parse_args()
    options.seeds = range(1 if options.quick else 3)
    options.data = options.data[:1] if options.quick else options.data
    WORK.mkdir(parents=True, exist_ok=True)
    with embedding_once():
        for part in options.only:
            globals()[part](options)
