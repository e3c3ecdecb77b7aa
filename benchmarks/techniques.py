"""What FGM and P x K batches gain, over five paired seeds and on rows that are in no test file."""

import random
import time
from collections import defaultdict
from functools import partial

import numpy as np
import plain_loop
from harness import E5, ENGLISH, main, percent, remembered, size
from scipy import stats
from sets import columns, read_wild, shuffled, validation_split
from sklearn.metrics import accuracy_score, f1_score

from textkiln import FGM, TextClassifier
from textkiln.audit import audit

SCORED, UNLABELLED = 1000, 400
SKEWED = ("longtail", "counterfactual")
# Naming the one that would be chosen spares the contest. The entailment model cannot be named so.
ENCODERS = {"banking": ENGLISH, "longtail": ENGLISH, "counterfactual": None}
PLAIN = {"adversary": "none", "sampler": "pk"}
ARMS = {
    "plain": PLAIN,
    "fgm": PLAIN | {"adversary": "fgm"},
    "random": PLAIN | {"sampler": "random"},
    "supcon": PLAIN | {"metric_loss": "supcon"},
    "random supcon": PLAIN | {"metric_loss": "supcon", "sampler": "random"},
}


def seeds():
    return range(size(5, 2))


def with_wrong_labels(rows, share):
    rng, names = random.Random(0), sorted({label for _, label in rows})
    return [(text, rng.choice(names) if rng.random() < share else label) for text, label in rows]


def restaurant_reviews():
    """The sentences whose aspects are all positive, or all negative."""
    said = defaultdict(set)
    for (text, _), label in read_wild("aspects", "train") + read_wild("aspects", "pool"):
        said[text].add(label)
    return [(text, *own) for text, own in said.items() if own in ({"positive"}, {"negative"})]


def rows_of(task):
    """To train on, and to score on. A task is a set's name, and perhaps what is done to it."""
    name, _, change = task.partition(" ")
    if name == "counterfactual":
        return read_wild(name, "train"), read_wild(name, "pool")[:SCORED]
    train, others = validation_split(name)
    scored = shuffled(restaurant_reviews()) if change == "shifted" else others
    if change in ("noisy", "more"):
        train = (train + others[SCORED:])[: 256 if change == "noisy" else 400]
    return with_wrong_labels(train, 0.3) if change == "noisy" else train, scored[:SCORED]


def score(task, labels, given):
    measure = partial(f1_score, average="macro") if task in SKEWED else accuracy_score
    return measure(labels, given)


@remembered
def in_train(task, arm, seed):
    train, scored = rows_of(task)
    encoder = size(ENCODERS.get(task, E5), ENGLISH)
    classifier = TextClassifier(model=encoder, seed=seed, epochs=size(None, 0.2), **ARMS[arm])
    started = time.process_time()
    others = validation_split("emotion")[1][SCORED:][:UNLABELLED] if "unlabelled" in task else []
    classifier.fit(*columns(train), unlabelled=columns(others)[0])
    found, (texts, labels) = {"seconds": time.process_time() - started}, columns(scored)
    if task == "trec":
        families = "typos,multi_typos,spacing,case_punctuation,lookalikes"
        report = audit(classifier, texts[:200], labels[:200], perturbations=families, budget=10)
        found["worst"] = report["worst_case"]["accuracy"]
    return found | {"score": score(task, labels, classifier.predict(texts))}


@remembered
def in_a_loop(task, arm, seed):
    train, scored = rows_of(task)
    texts, labels = columns(scored)
    adversary, steps = (
        partial(FGM, epsilon=0.3) if arm == "fgm" else None,
        size(1000 if task in SKEWED else 150, 2),
    )
    how = steps, size(16, 8), adversary, arm == "pk"
    given, seconds, _ = plain_loop.fine_tune(train, texts, seed, *how)
    return {"score": score(task, labels, given), "seconds": seconds}


def compared(title, run, task, without, with_it, measure="score"):
    """The gain's range is a paired t-test's 95% interval."""
    runs = [[run(task, arm, seed) for arm in (without, with_it)] for seed in seeds()]
    scores, seconds = (
        np.array([[own[key] for own in pair] for pair in runs]).T for key in (measure, "seconds")
    )
    gains = 100 * (scores[1] - scores[0])
    spread = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    low, high = gains.mean() - spread, gains.mean() + spread
    cost = seconds[1].sum() / seconds[0].sum()
    gain = f"{gains.mean():+.1f}", f"{low:+.1f} to {high:+.1f}"
    return title, *(percent(own.mean()) for own in scores), *gain, f"{cost:.1f}"


def gains():
    yield "", "Without", "With", "Gain", "Its range", "Times the CPU time"
    rows = [
        ("FGM in `train`: counterfactual reviews", in_train, "counterfactual", "plain", "fgm"),
        ("TREC", in_train, "trec", "plain", "fgm"),
        ("The same, in the audit's worst case", in_train, "trec", "plain", "fgm", "worst"),
        ("Emotions", in_train, "emotion", "plain", "fgm"),
        ("Emotions, with 30% of the labels random", in_train, "emotion noisy", "plain", "fgm"),
        ("Emotions, with unlabelled texts", in_train, "emotion unlabelled", "plain", "fgm"),
        ("Film reviews, scored on restaurants'", in_train, "sst2 shifted", "plain", "fgm"),
        ("Banking77", in_train, "banking", "plain", "fgm"),
        ("FGM in a plain loop: emotions", in_a_loop, "emotion more", "plain", "fgm"),
        ("P×K in `train`: the long tail", in_train, "longtail", "random", "plain"),
        ("The same, with `--metric-loss supcon`", in_train, "longtail", "random supcon", "supcon"),
        ("P×K in a plain loop: the long tail", in_a_loop, "longtail", "plain", "pk"),
    ]
    for row in size(rows, [rows[3], rows[-1]]):
        yield compared(*row)


if __name__ == "__main__":
    main(gains, one_core=True)
