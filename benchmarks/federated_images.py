"""Federated image models: rounds to 97%, memory, sites that lie, and personal heads."""

import statistics
from functools import cache

from harness import main, percent, remembered, seeds, size
from processes import run_command
from sets import data

from textkiln.federated import image_model, partition, read_idx, simulate
from textkiln.federated.simulation.partitions import hold_out

FASHION = "/usr/share/datasets/fashion-mnist"


class Reached(Exception):
    pass


@cache
def images(folder, part="train"):
    return tuple(values[: size(None, 2000)] for values in read_idx(folder, part))


def mnist_sites(count, method, seed):
    pixels, labels = images(data("mnist"))
    return [(pixels[rows], labels[rows]) for rows in partition(labels, count, method, seed=seed)]


@remembered
def rounds_to_97(method, seed):
    def stop(record):
        if record["accuracy"] >= size(0.97, 0.2):
            raise Reached(record["round"])

    options = {"rounds": 500, "fraction": 0.1, "epochs": 1, "batch_size": 10, "seed": seed}
    sites, test = mnist_sites(100, method, seed), images(data("mnist"), "test")
    try:
        simulate(image_model("2nn", seed=seed), sites, test=test, on_round=stop, **options)
    except Reached as reached:
        return reached.args[0]
    raise AssertionError("500 rounds did not reach 97%")


def rounds():
    yield "MNIST partition", "Rounds to 97%", "Median"
    for method in ("iid", "shards"):
        needed = [rounds_to_97(method, seed) for seed in seeds()]
        yield f"`{method}`", ", ".join(map(str, needed)), statistics.median(needed)


@remembered
def peak(strategy, sites):
    options = ("--rounds", 1, "--strategy", strategy, "--workers", 1, "--sites", sites)
    options += ("--model", "2nn", "--epochs", size(1, 0.1), "--batch-size", 10, "--out", "model")
    return run_command("federate", "simulate", data("mnist"), *options)[2]


def memory():
    counts = size((100, 1000), (100,))
    yield "Peak MB, with every site in the round", *(f"{count:,} sites" for count in counts)
    for strategy in size(("fedavg", "scaffold"), ("scaffold",)):
        yield f"`{strategy}`", *(f"{peak(strategy, count):.0f}" for count in counts)


@remembered
def among_liars(strategy, lying, seed):
    options = {"strategy": strategy, "liars": lying, "rounds": size(20, 2), "epochs": 0.2}
    sites, test = mnist_sites(10, "iid", seed), images(data("mnist"), "test")
    result = simulate(image_model("2nn", seed=seed), sites, test=test, seed=seed, **options)
    return result.history[-1]["accuracy"]


def liars():
    yield "Strategy", "All honest", "Two lie"
    for strategy in ("fedavg", "krum", "median"):
        runs = ([among_liars(strategy, lying, seed) for seed in seeds()] for lying in (0, 2))
        yield f"`{strategy}`", *(percent(*scores) for scores in runs)


@remembered
def on_own_rows(personal, seed):
    pixels, labels = images(FASHION)
    shares = partition(labels, size(20, 4), "dirichlet", alpha=0.1, seed=seed)
    parts = hold_out(dict(enumerate(shares)), 0.2, seed)
    sites, held = ({n: (pixels[r], labels[r]) for n, r in part.items()} for part in parts)
    options = {"rounds": size(20, 2), "epochs": 0.5, "batch_size": 32, "lr": 0.05, "seed": seed}
    model, local = image_model("2nn", seed=seed), ["5"] * personal
    last = simulate(model, sites, validation=held, local=local, **options).history[-1]
    return last["mean_site_accuracy"], last["worst_site_accuracy"]


def personal_heads():
    yield "Fashion-MNIST", "Mean of the sites", "Worst site"
    for title, personal in (("One shared model", False), ("Personal heads", True)):
        runs = [on_own_rows(personal, seed) for seed in seeds()]
        yield title, *(percent(*scores) for scores in zip(*runs, strict=True))


if __name__ == "__main__":
    main(rounds, memory, liars, personal_heads, one_core=True)
