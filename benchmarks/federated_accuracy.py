"""Rounds to 97% on MNIST, memory against sites, and federated Banking77."""

import argparse
import json
import os
import shutil
import statistics
from dataclasses import replace

import numpy as np
from common import WORK, columns, data, percent, print_header, print_row, read_pairs, run_command

OUT = WORK / f"federated-{os.getpid()}"
MCMAHAN = ("--model", "2nn", "--epochs", 1, "--batch-size", 10)


def simulate(source, *options):
    output, _, megabytes = run_command(
        "federate", "simulate", source, "--out", OUT, "--json", *options
    )
    return json.loads(output) | {"megabytes": megabytes}


def mnist():
    print_header("MNIST partition", "Rounds to 97%, 3 seeds", "Median")
    for partition, limit in (("iid", 87), ("shards", 400)):
        needed = []
        for seed in range(3):
            options = ("--partition", partition, "--rounds", limit, "--seed", seed)
            result = simulate(data("mnist"), *MCMAHAN, "--sites", 100, "--fraction", 0.1, *options)
            reached = (r["round"] for r in result["history"] if r["accuracy"] >= 0.97)
            needed.append(next(reached, float("inf")))
        print_row(partition, ", ".join(map(str, needed)), statistics.median(needed))


def memory():
    print_header("Peak MB, every site in every round", "100 sites", "1,000 sites")
    for strategy in ("fedavg", "scaffold"):
        options = (*MCMAHAN, "--rounds", 1, "--strategy", strategy, "--workers", 1)
        runs = [simulate(data("mnist"), *options, "--sites", sites) for sites in (100, 1000)]
        print_row(strategy, *(f"{run['megabytes']:.0f}" for run in runs))


def banking(*options):
    test = ("--test", data("banking77/test.csv"))
    return simulate(data("banking77/train.csv"), *test, *options)


def one_round():
    from textkiln import TextClassifier
    from textkiln.encoders.remembering import Remembering
    from textkiln.federated import partition
    from textkiln.text_federation.flow import with_own_words

    texts, labels = columns(read_pairs("banking77/test.csv"))
    typos = columns(read_pairs("banking77/test_typos.csv"))
    training, classes = columns(read_pairs("banking77/train.csv"))
    splits = {
        "A single site": (1, "iid"),
        "3 sites, Dirichlet 0.5": (3, "dirichlet"),
        "10 sites, shards": (10, "shards"),
    }
    scores = ("Accuracy", "Same as a single site", "Calibration error")
    print_header("Banking77", *scores, "With typos", "In the sites' copies", "Alone", "MB sent")
    first = encoder = None
    for name, (sites, method) in splits.items():
        result = banking("--sites", sites, "--partition", method, *["--compare"] * (sites > 1))
        # Every split has the same frozen encoder, so the test rows are embedded once.
        model = TextClassifier.load(OUT)._model
        model = replace(model, encoder=(encoder := encoder or Remembering(model.encoder)))
        probabilities = model.probabilities(texts)
        first = probabilities if first is None else first
        shares = partition(classes, sites, method)
        copies = [model, *(with_own_words(model, [training[r] for r in own]) for own in shares)]
        misspelt = [c.score(c.probabilities(typos[0]), typos[1])["accuracy"] for c in copies]
        alone = result.get("comparison", {}).get("alone")
        print_row(
            name,
            percent([result["accuracy"]]),
            f"{np.mean(probabilities.argmax(axis=1) == first.argmax(axis=1)):.2%}",
            percent([model.score(probabilities, labels)["calibration_error"]]),
            percent(misspelt[:1]),
            percent(misspelt[1:]),
            percent([alone["accuracy"]]) if alone else "",
            f"{result['bytes_sent'] / 1e6:.0f}",
        )


def kinds_of_text():
    print_header("One round, 3 sites", "Score", "With `--windows 1`")
    sets = {
        "news-de": ("accuracy",),
        "medical": ("accuracy",),
        "issues": ("macro_f1", "--text", "title", "--text", "body"),
        "nlupp": ("micro_f1", "--multi-label"),
    }
    for name, (score, *flags) in sets.items():
        files = (data(f"suite/{name}/train.csv"), "--test", data(f"suite/{name}/test.csv"))
        runs = [simulate(*files, "--sites", 3, *flags, *more) for more in ((), ("--windows", 1))]
        print_row(f"{name}, {score}", *(percent([run[score]]) for run in runs))


def fine_tuning():
    print_header("FedAvg, 10 sites with shards, a quarter epoch a round", "Round 0", "1", "2", "3")
    options = ("--partition", "shards", "--strategy", "fedavg", "--rounds", 3, "--epochs", 0.25)
    for name, start in (("From the closed form", ()), ("From a random head", ("--random-head",))):
        by_round = {r["round"]: r["accuracy"] for r in banking(*options, *start)["history"]}
        print_row(name, *(f"{100 * by_round[n]:.1f}" if n in by_round else "" for n in range(4)))


PARTS = {part.__name__: part for part in (mnist, memory, one_round, kinds_of_text, fine_tuning)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="only the memory part")
    arguments = parser.parse_args()
    for part in ["memory"] if arguments.quick else arguments.parts:
        PARTS[part]()
    shutil.rmtree(OUT)
