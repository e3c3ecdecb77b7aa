"""Rounds to 97% on MNIST, memory against sites, and federated Banking77."""

import argparse
import json
import os
import shutil
import statistics
from dataclasses import replace
from itertools import product

import numpy as np
from common import WORK, columns, data, percent, print_header, print_row, read_pairs, run_command

from textkiln import federated
from textkiln.federated.simulation.partitions import hold_out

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
        shares = federated.partition(classes, sites, method)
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


def lora():
    print_header(
        "FedAvg, 3 sites, Dirichlet 0.5, half an epoch a round",
        "Round 0",
        "1",
        "2",
        "MB a site and round",
        "Times fewer",
    )
    options = (
        "--sites",
        3,
        "--partition",
        "dirichlet",
        "--strategy",
        "fedavg",
        "--rounds",
        2,
        "--epochs",
        0.5,
    )
    whole = None
    for name, flags in (("All weights", ()), ("`--lora 8`", ("--lora", 8))):
        history = banking(*options, *flags)["history"]
        sent = (history[-1]["bytes_up"] + history[-1]["bytes_down"]) / 3e6
        whole = whole or sent
        print_row(
            name, *(percent([r["accuracy"]]) for r in history), f"{sent:.1f}", f"{whole / sent:.0f}"
        )


def liars():
    print_header("MNIST, 10 IID sites, 20 rounds of a fifth of an epoch", "Honest", "2 sites lie")
    images, labels = federated.read_idx(data("mnist"))
    test = federated.read_idx(data("mnist"), "test")
    for strategy in ("fedavg", "krum", "median"):
        scores = [[], []]
        for seed, lying in product(range(3), (0, 2)):
            sites = [(images[r], labels[r]) for r in federated.partition(labels, 10, seed=seed)]
            options = {
                "strategy": strategy,
                "liars": lying,
                "rounds": 20,
                "epochs": 0.2,
                "seed": seed,
            }
            result = federated.simulate(
                federated.image_model("2nn", seed=seed), sites, test=test, **options
            )
            scores[bool(lying)].append(result.history[-1]["accuracy"])
        print_row(strategy, *map(percent, scores))


def personal():
    print_header(
        "Fashion-MNIST, 20 sites, Dirichlet 0.1, 20 rounds", "Mean of the sites", "Worst site"
    )
    images, labels = federated.read_idx("/usr/share/datasets/fashion-mnist")
    for name, local in (("One shared model", ()), ("A head for each site", ["5"])):
        last = []
        for seed in range(3):
            shares = federated.partition(labels, 20, "dirichlet", alpha=0.1, seed=seed)
            parts = hold_out(dict(enumerate(shares)), 0.2, seed)
            sites, held = ({n: (images[r], labels[r]) for n, r in p.items()} for p in parts)
            options = {
                "local": local,
                "rounds": 20,
                "epochs": 0.5,
                "batch_size": 32,
                "lr": 0.05,
                "seed": seed,
            }
            model = federated.image_model("2nn", seed=seed)
            last.append(federated.simulate(model, sites, validation=held, **options).history[-1])
        print_row(
            name,
            *(percent([r[f"{kind}_site_accuracy"] for r in last]) for kind in ("mean", "worst")),
        )


PARTS = (mnist, memory, liars, personal, one_round, kinds_of_text, fine_tuning, lora)
PARTS = {part.__name__: part for part in PARTS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="only the memory part")
    arguments = parser.parse_args()
    for part in ["memory"] if arguments.quick else arguments.parts:
        PARTS[part]()
    shutil.rmtree(OUT, ignore_errors=True)
