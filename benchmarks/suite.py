"""Default settings on ten kinds of text, beside TF-IDF + SVM and each frozen encoder."""

from statistics import mean

from baselines import baseline, short_name
from harness import chosen, main, percent, seeds
from models import trained
from sets import FOREIGN, SHORT, SUITE, TITLES, split


def runs(name):
    return [trained(name, "default", seed) for seed in (seeds() if name in SHORT else [0])]


def frozen(name):
    encoders = ["multilingual"] if name in FOREIGN else ["MiniLM", "e5"]
    return {encoder: baseline(name, encoder) for encoder in encoders}


def headline():
    yield "Data", "Training rows", "textkiln", "Best frozen encoder", "TF-IDF + SVM"
    found = []
    for name in chosen(SUITE, quick=2):
        ours = mean(run["score"] for run in runs(name))
        found.append((ours, max(frozen(name).values()), baseline(name, "tfidf")))
        yield TITLES[name], f"{len(split(name)[0]):,}", *map(percent, found[-1])
    yield "Mean", "", *(percent(mean(column)) for column in zip(*found, strict=True))


def scores():
    peers = ("TF-IDF + SVM", "Frozen MiniLM", "Frozen e5")
    yield "Data", "textkiln", *peers, "textkiln chose", "CPU seconds"
    for name in chosen(SUITE, quick=2):
        ours, theirs = runs(name), [baseline(name, "tfidf"), *frozen(name).values()]
        choices = {short_name(r["encoder"]) + " frozen" * (not r["fine_tuned"]) for r in ours}
        yield (
            TITLES[name],
            percent(*(run["score"] for run in ours)),
            *[*map(percent, theirs), ""][: len(peers)],
            " or ".join(sorted(choices)),
            f"{mean(run['seconds'] for run in ours):.0f}",
        )


def estimates():
    yield "Data", "Accuracy", "Estimate", "Its interval", "`monitor`", "Calibration error"
    for name in chosen(SUITE, quick=2):
        run = trained(name, "default", 0)
        yield (
            TITLES[name].removesuffix(", micro-F1").removesuffix(", macro-F1"),
            percent(run["accuracy"]),
            percent(run["estimate"]),
            " to ".join(map(percent, run["interval"])),
            percent(run["monitor"]),
            percent(run["calibration_error"]),
        )


if __name__ == "__main__":
    main(headline, scores, estimates, one_core=True)
