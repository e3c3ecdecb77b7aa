"""Rounds to 97% on MNIST, memory against sites, and federated Banking77."""

import argparse
import json
import os
import shutil
import statistics

import numpy as np
from common import WORK, columns, data, print_header, print_row, read_pairs, run_command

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
    from textkiln.scores import score_predictions

    texts, labels = columns(read_pairs("banking77/test.csv"))
    splits = {
        "A single site": ("--sites", 1),
        "10 sites, IID": (),
        "10 sites, shards": ("--partition", "shards", "--compare"),
        "10 sites, Dirichlet 0.1": ("--partition", "dirichlet", "--alpha", 0.1),
    }
    print_header(
        "Banking77", "Accuracy", "Same as a single site", "Calibration error", "Alone", "MB sent"
    )
    first = embeddings = None
    for name, options in splits.items():
        result = banking(*options)
        # Every split has the same frozen encoder, so the test rows are embedded once.
        model = TextClassifier.load(OUT)._model
        embeddings = model.encoder.embed(texts) if embeddings is None else embeddings
        probabilities = model.head.probabilities(texts, embeddings)
        guesses = np.array(model.labels)[probabilities.argmax(axis=1)]
        first = guesses if first is None else first
        scores = score_predictions(labels, guesses.tolist(), probabilities.max(axis=1))
        alone = result.get("comparison", {}).get("alone")
        print_row(
            name,
            f"{100 * result['accuracy']:.1f}",
            f"{np.mean(guesses == first):.2%}",
            f"{100 * scores['calibration_error']:.1f}",
            f"{100 * alone['accuracy']:.1f}" if alone else "",
            f"{result['bytes_sent'] / 1e6:.0f}",
        )


def fine_tuning():
    print_header("FedAvg, 10 sites with shards, a quarter epoch a round", "Round 0", "1", "2", "3")
    options = ("--partition", "shards", "--strategy", "fedavg", "--rounds", 3, "--epochs", 0.25)
    for name, start in (("From the closed form", ()), ("From a random head", ("--random-head",))):
        by_round = {r["round"]: r["accuracy"] for r in banking(*options, *start)["history"]}
        print_row(name, *(f"{100 * by_round[n]:.1f}" if n in by_round else "" for n in range(4)))


PARTS = {part.__name__: part for part in (mnist, memory, one_round, fine_tuning)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="only the memory part")
    arguments = parser.parse_args()
    for part in ["memory"] if arguments.quick else arguments.parts:
        PARTS[part]()
    shutil.rmtree(OUT)
