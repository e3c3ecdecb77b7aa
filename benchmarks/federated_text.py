"""Federated text models: one round under several splits and on several sets, and fine-tuning."""

from dataclasses import replace
from functools import cache

import numpy as np
from harness import chosen, main, percent, remembered, size
from processes import result_of
from sets import TITLES, columns, measure, read, write_pairs

from textkiln import TextClassifier, federated
from textkiln.encoders.remembering import Remembering
from textkiln.federated.tasks.text.flow import with_own_words

SPLITS = {
    "A single site": (1, "iid"),
    "3 sites, Dirichlet 0.5": (3, "dirichlet"),
    "10 sites, shards": (10, "shards"),
}


def simulate(name, *options, out="model"):
    train, test = (write_pairs(f"{part}.csv", read(name, part)) for part in ("train", "test"))
    return result_of("federate", "simulate", train, "--test", test, "--out", out, *options)


@remembered
def in_one_round(sites, method):
    options = ("--sites", sites, "--partition", method, *["--compare"] * (sites > 1))
    result = simulate("banking-all", *options, out=f"{sites}-{method}")
    alone = result["comparison"]["alone"]["accuracy"] if sites > 1 else None
    return {"accuracy": result["accuracy"], "bytes": result["bytes_sent"], "alone": alone}


@cache
def frozen_encoder():
    """Every split has the same one, so each test text is embedded once."""
    return Remembering(TextClassifier.load("1-iid")._model.encoder)


def merged(sites, method):
    in_one_round(1, "iid"), in_one_round(sites, method)
    return replace(TextClassifier.load(f"{sites}-{method}")._model, encoder=frozen_encoder())


@remembered
def examined(sites, method):
    (training, classes), (texts, labels), typos = (
        columns(read("banking-all", part)) for part in ("train", "test", "test_typos")
    )
    model, shares = merged(sites, method), federated.partition(classes, sites, method)
    probabilities, single = model.probabilities(texts), merged(1, "iid").probabilities(texts)
    copies = [model, *(with_own_words(model, [training[r] for r in own]) for own in shares)]
    return {
        "same": np.mean(probabilities.argmax(axis=1) == single.argmax(axis=1)),
        "calibration_error": model.score(probabilities, labels)["calibration_error"],
        "typos": [c.score(c.probabilities(typos[0]), typos[1])["accuracy"] for c in copies],
    }


def splits():
    scores = ("Accuracy", "Same as a single site", "Calibration error")
    yield "Banking77", *scores, "With typos", "In the sites' copies", "Alone", "MB sent"
    for title, how in list(SPLITS.items())[: size(None, 2)]:
        run = in_one_round(*how) | examined(*how)
        yield (
            title,
            percent(run["accuracy"]),
            f"{run['same']:.2%}",
            percent(run["calibration_error"]),
            percent(run["typos"][0]),
            percent(*run["typos"][1:]),
            percent(run["alone"]) if run["alone"] else "",
            f"{run['bytes'] / 1e6:.0f}",
        )


@remembered
def over_three_sites(name, *flags):
    several = ["--multi-label"] * (name == "nlupp")
    return simulate(name, "--sites", 3, *several, *flags)[measure(name)]


def kinds_of_text():
    yield "One round, 3 sites", "Score", "With `--windows 1`"
    for name in chosen(("nlupp", "medical", "issues", "news-de")):
        scores = (over_three_sites(name, *flags) for flags in ((), ("--windows", 1)))
        yield TITLES[name], *map(percent, scores)


@remembered
def fine_tuned(*flags):
    options = ("--sites", size(10, 2), "--partition", "shards", "--strategy", "fedavg")
    options += ("--rounds", 2, "--epochs", size(0.25, 0.05))
    history = simulate("banking-all", *options, *flags)["history"]
    sent = (history[-1]["bytes_up"] + history[-1]["bytes_down"]) / size(10, 2)
    return {record["round"]: record["accuracy"] for record in history}, sent


def fine_tuning():
    yield "FedAvg", "Round 0", "1", "2", "MB to and from a site in a round"
    for title, flags in (
        ("All weights", ()),
        ("`--lora 8`", ("--lora", 8)),
        ("`--random-head`", ("--random-head",)),
    ):
        scores, sent = fine_tuned(*flags)
        cells = (percent(scores[n]) if n in scores else "" for n in "012")
        yield title, *cells, f"{sent / 1e6:.1f}"


if __name__ == "__main__":
    main(splits, kinds_of_text, fine_tuning, one_core=True)
