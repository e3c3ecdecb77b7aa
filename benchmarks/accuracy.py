"""Accuracy of textkiln, its ablations and its peers.

The data sets ending in "-val" use no test file; settings are chosen on those alone.
"""

import argparse

import numpy as np
from common import (
    ENGLISH,
    MULTILINGUAL,
    columns,
    data,
    percent,
    print_header,
    print_row,
    read_pairs,
    shuffled,
)
from sklearn.metrics import f1_score
from systems import OURS, PEERS, SEEDLESS, trained

from textkiln.scores import score_predictions

BANKING = {"10shot": "train_10shot", "longtail": "train_longtail", "full": "train"}
VALIDATION = ("10shot-val", "longtail-val", "csl-val", "genres-val")
ABLATIONS = ("no-pk", "no-fgm")
PLAN = {
    "10shot": (3, ("standard", "unlabelled", *ABLATIONS, "fast", "thorough", *PEERS)),
    "longtail": (3, ("standard", *ABLATIONS, "fast", *PEERS)),
    "full": (1, ("standard", "fast", *PEERS)),
    "csl": (1, ("standard", "fast", *PEERS)),
} | dict.fromkeys(VALIDATION, (1, ("standard", "unlabelled", "fast")))


def load(dataset):
    """Training rows, test rows, and test rows with typos if there are any."""
    name = dataset.removesuffix("-val")
    if name in BANKING:
        train = read_pairs(f"banking77/{BANKING[name]}.csv")
        if name == dataset:
            return train, read_pairs("banking77/test.csv"), read_pairs("banking77/test_typos.csv")
        pool = shuffled(sorted(set(read_pairs("banking77/train.csv")) - set(train)))
        labels = sorted({label for _, label in pool})
        return train, [row for c in labels for row in [r for r in pool if r[1] == c][:40]], None
    if dataset == "csl":
        return read_pairs("csl/train.tsv"), read_pairs("csl/test.tsv"), None
    rows = shuffled(read_pairs("csl/train.tsv") if name == "csl" else web_genres())
    return rows[:500], rows[500:2000], None


def other_texts(dataset, used):
    """The rest of the training file, without its labels."""
    name = dataset.removesuffix("-val")
    source = "banking77/train.csv" if name in BANKING else "csl/train.tsv"
    rows = web_genres() if name == "genres" else read_pairs(source)
    taken = set(columns(used)[0])
    return [text for text, _ in rows if text not in taken]


def web_genres():
    """The sentences of UD English EWT dev, labelled with their genre."""
    lines = data("ud-ewt/en_ewt-ud-dev.conllu").read_text("utf-8").split("\n")
    genres = [line.split()[-1].split("-")[0] for line in lines if line.startswith("# sent_id")]
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text =")]
    return list(zip(texts, genres, strict=True))


def score(model, test, typos):
    def guesses(pairs):
        probabilities = model.predict_proba(columns(pairs)[0])
        return model.classes_[probabilities.argmax(axis=1)], probabilities.max(axis=1)

    labels = columns(test)[1]
    clean, confidences = guesses(test)
    return (
        np.mean(clean == labels),
        f1_score(labels, clean, average="macro"),
        np.mean(guesses(typos)[0] == columns(typos)[1]) if typos else None,
        score_predictions(labels, list(clean), confidences)["calibration_error"],
    )


def report(dataset, system, seeds, reuse):
    train, test, typos = load(dataset)
    typos = typos if dataset == "10shot" else None
    encoder = MULTILINGUAL if dataset.startswith("csl") else ENGLISH
    pool = other_texts(dataset, train + test) if system == "unlabelled" else ()
    rows, peaks = {}, []
    for seed in range(1 if system in SEEDLESS else seeds):
        model, peak = trained(system, dataset, train, encoder, seed, reuse, pool)
        peaks.append(peak)
        rows.setdefault(system, []).append(score(model, test, typos))
        if system == "standard" and dataset in ("10shot", "longtail"):
            rows.setdefault("no-repair", []).append(
                score(model.set_params(repair=False), test, typos)
            )
    for name, scores in rows.items():
        cells = ["" if None in values else percent(values) for values in zip(*scores, strict=True)]
        cells[-1] = "" if system == "tfidf-svm" else cells[-1]  # An SVM has no probabilities.
        print_row(dataset, name, len(scores), *cells, f"{max(peaks):.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tests = [name for name in PLAN if name not in VALIDATION]
    parser.add_argument("--data", nargs="+", choices=PLAN, default=tests)
    parser.add_argument("--systems", nargs="+", choices=[*OURS, *PEERS])
    parser.add_argument("--seeds", type=int, help="by default 3 for the small sets, else 1")
    parser.add_argument("--reuse", action="store_true", help="score models from an earlier run")
    parser.add_argument("--quick", action="store_true", help="10-shot, one seed, no fine-tuning")
    options = parser.parse_args()
    if options.quick:
        options.data, options.systems = ["10shot"], ["fast", *SEEDLESS]
    print_header(
        "Data", "System", "Seeds", "Accuracy", "Macro-F1", "Typos", "Calibration error", "Peak MB"
    )
    for dataset in options.data:
        seeds, systems = PLAN[dataset]
        for system in options.systems or systems:
            report(dataset, system, 1 if options.quick else options.seeds or seeds, options.reuse)


if __name__ == "__main__":
    main()
