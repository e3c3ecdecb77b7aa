"""Federated text models: by split, beside pooled training, after fine-tuning, and their files."""

import os
from statistics import mean

from baselines import short_name
from harness import ENGLISH, chosen, main, percent, remembered, size
from internals import embedding_once, output_of
from models import trained
from processes import result_of
from sets import SUITE, TITLES, measure, read, split, write_pairs

from textkiln import TextClassifier

SPLITS = {
    "A single site": (1, "iid"),
    "3 sites, Dirichlet 0.5": (3, "dirichlet"),
    "10 sites, shards": (10, "shards"),
}
SKEWED = ("--sites", 3, "--partition", "dirichlet")
TUNING = {"`fedavg`": (), "`fedavg --lora 8`": ("--lora", 8)}


def simulate(name, *options):
    train, test = map(write_pairs, ("train.csv", "test.csv"), split(name))
    options += size((), ("--model", ENGLISH)) if "--model" not in options else ()
    return result_of("federate", "simulate", train, "--test", test, "--out", "model", *options)


@remembered
@embedding_once()
def in_one_round(sites, method):
    options = ("--sites", sites, "--partition", method, *["--compare"] * (sites > 1))
    result = simulate("banking-all", *options)
    alone = result["comparison"]["alone"]["accuracy"] if sites > 1 else None
    return {"accuracy": result["accuracy"], "bytes": result["bytes_sent"], "alone": alone}


def splits():
    yield "Banking77", "Accuracy", "Alone", "MB sent"
    for title, how in size(SPLITS, {"2 sites": (2, "dirichlet")}).items():
        run = in_one_round(*how)
        alone = percent(run["alone"]) if run["alone"] else ""
        yield title, percent(run["accuracy"]), alone, f"{run['bytes'] / 1e6:.0f}"


@remembered
@embedding_once()
def summary_bytes(name, part, rows):
    table = write_pairs("site.csv", read(name, part)[:rows])
    output_of("federate", "summarize", table, "--out", "summary", *size((), ("--model", ENGLISH)))
    return os.path.getsize("summary")


def files():
    yield "A site with", "Its summary, in MB"
    sites = {
        "100 rows in 2 classes (SST-2)": ("sst2", "pool", 100),
        "770 rows in 77 classes (Banking77)": ("banking", "train", None),
        "10,003 rows in 77 classes (Banking77)": ("banking-all", "train", None),
    }
    for title in size(sites, list(sites)[:1]):
        yield title, f"{summary_bytes(*sites[title]) / 1e6:.1f}"


@remembered
@embedding_once()
def over_three_sites(name):
    result = simulate(name, *SKEWED, *["--multi-label"] * (name == "nlupp"))
    return {
        "score": result[measure(name)],
        "accuracy": result["accuracy"],
        "interval": result["estimate"]["interval"],
        "encoder": TextClassifier.load("model").encoder_,
        "calibration_error": result_of("evaluate", "model", "test.csv")["calibration_error"],
    }


def kinds_of_text():
    rest = ("Accuracy", "Estimated range", "Calibration error")
    yield "Data", "Federated", "Pooled", "The sums chose", *rest
    found = []
    for name in chosen(SUITE):
        run, pooled = over_three_sites(name), trained(name, "fast", 0)["score"]
        found += [(run["score"], pooled)] * (name != "nlupp")
        yield (
            TITLES[name],
            *map(percent, (run["score"], pooled)),
            short_name(run["encoder"]),
            percent(run["accuracy"]),
            " to ".join(map(percent, run["interval"])),
            percent(run["calibration_error"]),
        )
    means = (percent(mean(column)) for column in zip(*found, strict=True))
    yield "Mean, with one label a row", *means, "", "", "", ""


@remembered
def fine_tuned(name, way):
    rounds = ("--strategy", "fedavg", "--workers", 1, *size((), ("--rounds", 1)))
    result = simulate(name, *SKEWED, *rounds, *TUNING[way])
    kept = result["history"][-1]["with_first_head"]
    return {"accuracy": result["accuracy"], "first_head": kept, "bytes": result["bytes_sent"]}


def fine_tuning():
    yield "Data", "Strategy", "Accuracy", "With the first head", "MB sent"
    for name in chosen(("trec", "sst2", "emotion", "banking")):
        yield TITLES[name], "`one-round`", percent(over_three_sites(name)["accuracy"]), "", ""
        for way in size(TUNING, ["`fedavg`"]):
            run = fine_tuned(name, way)
            scores = map(percent, (run["accuracy"], run["first_head"]))
            yield "", way, *scores, f"{run['bytes'] / 1e6:,.0f}"


if __name__ == "__main__":
    main(splits, files, kinds_of_text, fine_tuning, one_core=True)
