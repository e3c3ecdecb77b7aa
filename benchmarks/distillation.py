"""A student of the `fast` model on all of Banking77, beside fastText and model2vec, on one core.

Rates are the best of three turns on the test texts. Ours is loaded afresh for each, as it
remembers words.
"""

import argparse
import itertools
import json
import os
import time
from pathlib import Path

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")

import numpy as np
from common import (
    ENGLISH,
    WORK,
    columns,
    data,
    percent,
    print_header,
    print_row,
    read_pairs,
    run_command,
    shuffled,
    write_table,
)
from scale import spliced

from textkiln.classifier.folder import load_model

FASTTEXT = [
    {"lr": lr, "epoch": 25, "wordNgrams": 2, "minn": 3 * pieces, "maxn": 5 * pieces}
    for lr, pieces in itertools.product((0.5, 1.0), (0, 1))
]


def megabytes(path):
    files = Path(path).rglob("*") if Path(path).is_dir() else [Path(path)]
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def ours(folder, *command):
    seconds = run_command(*command, "--out", folder)[1]

    def load():
        model = load_model(Path(folder), "cpu")
        model.warm_up()
        return model.predict

    return load, seconds, megabytes(folder)


def fasttext(train, subwords):
    """The learning rate is chosen on a fifth of the training rows."""
    import re

    import fasttext

    def spaced(text):
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))

    def fit(rows, settings):
        Path("rows.txt").write_text("".join(f"__label__{y} {spaced(x)}\n" for x, y in rows))
        return fasttext.train_supervised(
            "rows.txt", bucket=200_000, thread=1, verbose=0, **settings
        )

    def predictor(model):
        return lambda texts: [y[0][9:] for y in model.predict(list(map(spaced, texts)))[0]]

    rows = shuffled(train)
    held, rest = columns(rows[: len(rows) // 5]), rows[len(rows) // 5 :]
    choices = [settings for settings in FASTTEXT if bool(settings["maxn"]) == subwords]
    best = max(choices, key=lambda settings: accuracy(predictor(fit(rest, settings)), held))
    started = time.perf_counter()
    model = fit(rows, best)
    seconds = time.perf_counter() - started
    model.save_model("fasttext.bin")
    return lambda: predictor(model), seconds, megabytes("fasttext.bin")


def model2vec(train):
    """From the same encoder. It stops training early, on rows that it holds out."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    started = time.perf_counter()
    model = StaticModelForClassification.from_static_model(model=distill(ENGLISH, device="cpu"))
    pipeline = model.fit(*columns(train), device="cpu").to_pipeline()
    seconds = time.perf_counter() - started
    pipeline.save_pretrained("model2vec")
    return lambda: pipeline.predict, seconds, megabytes("model2vec")


def accuracy(predict, rows):
    return np.mean(np.array(predict(rows[0])) == rows[1])


def race(systems, test, typos):
    header = ("Accuracy", "With typos", "Texts/s", "Times the teacher's", "MB", "Seconds to make")
    print_header("Banking77", *header)
    rates, found = dict.fromkeys(systems, 0), {}
    for turn in range(3):
        for name, (load, _, _) in systems.items():
            # A third of the texts is enough to time the slow one.
            predict, texts = load(), test[0][turn::3] if name == "Teacher" else test[0]
            started = time.perf_counter()
            predict(texts)
            rates[name] = max(rates[name], len(texts) / (time.perf_counter() - started))
            found[name] = predict
    for name, (_, seconds, size) in systems.items():
        scores = (percent([accuracy(found[name], rows)]) for rows in (test, typos))
        speed = (f"{rates[name]:,.0f}", f"{rates[name] / rates['Teacher']:.3g}")
        print_row(name, *scores, *speed, f"{size:.0f}", f"{seconds:.0f}")


def whole_commands(pairs, shrink):
    print_header(
        "`predict`", "Seconds for one line", "Rows", "Further rows/s", "Times the teacher's"
    )
    write_table("one.csv", [("text",), ("My card has not arived yet",)])
    first = None
    for folder, rows in (("teacher", 3000 // shrink), ("student", 200_000 // shrink)):
        write_table("many.csv", spliced(pairs, rows))
        one = min(run_command("predict", folder, "one.csv")[1] for _ in range(3))
        rate = rows / (run_command("predict", folder, "many.csv", "--out", "found.csv")[1] - one)
        first = first or rate
        print_row(folder, f"{one:.2f}", f"{rows:,}", f"{rate:,.0f}", f"{rate / first:.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, and no peers")
    shrink = 10 if parser.parse_args().quick else 1
    os.environ["TEXTKILN_DATA"] = str(data(""))
    train, test, typos = (
        read_pairs(f"banking77/{name}.csv")[::shrink] for name in ("train", "test", "test_typos")
    )
    (WORK / "distillation").mkdir(parents=True, exist_ok=True)
    os.chdir(WORK / "distillation")
    write_table("train.csv", [("text", "label"), *train])
    distil = ("distill", "teacher", "train.csv")
    systems = {
        "Teacher": ours("teacher", "train", "train.csv", "--preset", "fast"),
        "Student": ours("student", *distil),
        "Student, `--escalate 0.1`": ours("escalating", *distil, "--escalate", 0.1),
    }
    if shrink == 1:
        systems["fastText, word pairs"] = fasttext(train, subwords=False)
        systems["fastText, with subwords"] = fasttext(train, subwords=True)
        systems["model2vec"] = model2vec(train)
    race(systems, columns(test), columns(typos))
    whole_commands(test, shrink)
    if shrink == 1:
        output, seconds, _ = run_command("train", "train.csv", "--out", "standard", "--json")
        encoder = json.loads(output)["encoder"]
        print(f"\n`standard` trains on the same rows in {seconds:.0f} s, with {encoder}.")


if __name__ == "__main__":
    main()
