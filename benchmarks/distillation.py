"""A student of the `fast` model on all of Banking77, beside fastText and model2vec, on one core.

Each contestant is made, and then timed, in a process of its own.
"""

import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
from harness import ENGLISH, OPTIONS, main, percent, remembered, size
from processes import in_own_process, run_command
from sets import columns, read, shuffled, spliced, write_pairs, write_table

DISTIL = ("distill", "teacher", "train.csv")
OURS = {
    "teacher": ("train", "train.csv", "--preset", "fast"),
    "student": DISTIL,
    "escalating": (*DISTIL, "--escalate", 0.1),
}
PEERS = {"pairs": "fasttext", "subwords": "fasttext", "static": "model2vec"}
TITLES = {
    "teacher": "Teacher",
    "student": "Student",
    "escalating": "Student, `--escalate 0.1`",
    "pairs": "fastText, word pairs",
    "subwords": "fastText, with subwords",
    "static": "model2vec",
}


def banking(part):
    return read("banking-all", part)


def accuracy(predict, rows):
    texts, labels = columns(rows)
    return np.mean(np.array(predict(texts)) == labels)


def spaced(text):
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def fasttext_predictor(model):
    return lambda texts: [y[0][9:] for y in model.predict(list(map(spaced, texts)))[0]]


def make_fasttext(name):
    """The learning rate is chosen on a fifth of the training rows."""
    import fasttext

    settings = {"epoch": 25, "wordNgrams": 2, "bucket": 200_000, "thread": 1, "verbose": 0}
    settings |= {"minn": 3, "maxn": 5} if name == "subwords" else {}

    def fit(rows, lr):
        Path("rows.txt").write_text("".join(f"__label__{y} {spaced(x)}\n" for x, y in rows))
        return fasttext.train_supervised("rows.txt", lr=lr, **settings)

    rows = shuffled(banking("train"))
    held, rest = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    best = max((0.5, 1.0), key=lambda lr: accuracy(fasttext_predictor(fit(rest, lr)), held))
    started = time.perf_counter()
    fit(rows, best).save_model(name)
    return time.perf_counter() - started


def make_model2vec(name):
    """From the same encoder. It stops training early, on rows that it holds out."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    started = time.perf_counter()
    static = distill(ENGLISH, device="cpu")
    model = StaticModelForClassification.from_static_model(model=static)
    model.fit(*columns(banking("train")), device="cpu").to_pipeline().save_pretrained(name)
    return time.perf_counter() - started


@remembered
def seconds_to_make(name):
    if name in PEERS:
        make = make_fasttext if PEERS[name] == "fasttext" else make_model2vec
        return in_own_process(make, name, peer=PEERS[name])
    write_pairs("train.csv", banking("train"))
    return run_command(*OURS[name], "--out", name)[1]


def predictor(name):
    if PEERS.get(name) == "fasttext":
        import fasttext

        return fasttext_predictor(fasttext.load_model(name))
    if name in PEERS:
        from model2vec.inference import StaticModelPipeline

        return StaticModelPipeline.from_pretrained(name).predict
    from textkiln import TextClassifier

    return TextClassifier.load(name, device="cpu").predict


def one_turn(name, turn):
    """Loaded afresh, since ours remembers words. The first turn also scores."""
    predict, texts = predictor(name), columns(banking("test"))[0]
    predict([f"warm up the spelinng {n}" for n in range(200)])  # Some parts load on need.
    texts = texts[turn::3] if name == "teacher" else texts  # A third is enough for the slow one.
    started = time.perf_counter()
    predict(texts)
    rate = len(texts) / (time.perf_counter() - started)
    return rate, [] if turn else [accuracy(predict, banking(p)) for p in ("test", "test_typos")]


@remembered
def race(*names):
    turns = [
        {name: in_own_process(one_turn, name, turn, peer=PEERS.get(name)) for name in names}
        for turn in range(size(3, 1))
    ]
    return {name: (max(turn[name][0] for turn in turns), turns[0][name][1]) for name in names}


def megabytes(path):
    files = Path(path).rglob("*") if Path(path).is_dir() else [Path(path)]
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def beside_peers():
    made = {name: seconds_to_make(name) for name in (OURS if OPTIONS.ours else TITLES)}
    found, speed = race(*made), ("Texts a second", "Times the teacher's")
    yield "Banking77", "Accuracy", "With typos", *speed, "MB", "Seconds to make"
    for name, (rate, scores) in found.items():
        speed = (f"{rate:,.0f}", f"{rate / found['teacher'][0]:,.0f}")
        costs = (f"{megabytes(name):.0f}", f"{made[name]:.0f}")
        yield TITLES[name], *map(percent, scores), *speed, *costs


@remembered
def command_times():
    write_table("one.csv", [("text",), ("My card has not arived yet",)])
    found, importing = {}, [sys.executable, "-c", "import torch"]
    torch = min(repeat(partial(subprocess.check_call, importing), number=1, repeat=size(3, 1)))
    for name, rows in (("teacher", size(3000, 300)), ("student", size(200_000, 20_000))):
        seconds_to_make(name)
        write_table("many.csv", spliced(banking("test"), rows))
        one = min(run_command("predict", name, "one.csv")[1] for _ in range(size(3, 1)))
        many = run_command("predict", name, "many.csv", "--out", "found.csv")[1]
        found[name] = (one, rows, rows / (many - one))
    return torch, found


def whole_command():
    torch, found = command_times()
    yield (
        "`predict`",
        "Seconds for one line",
        "Times the first row's",
        "Rows",
        "Further rows a second",
        "Ratio",
    )
    yield "`import torch` alone", f"{torch:.2f}", "1", "", "", ""
    for name, (one, rows, rate) in found.items():
        speed = (f"{rate:,.0f}", f"{rate / found['teacher'][2]:.0f}")
        yield TITLES[name], f"{one:.2f}", f"{one / torch:.2f}", f"{rows:,}", *speed


if __name__ == "__main__":
    # The peers' threads do not all heed the variables, so the processes get one core outright.
    pin = partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})
    main(beside_peers, whole_command, needs=["fasttext", "model2vec"], one_core=True, before=pin)
