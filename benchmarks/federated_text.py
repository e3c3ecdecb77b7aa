"""Federated text models in one round: under several splits, and on several kinds of text."""

from harness import chosen, main, percent, remembered, size
from internals import embedding_once
from processes import result_of
from sets import TITLES, measure, read, write_pairs

SPLITS = {
    "A single site": (1, "iid"),
    "3 sites, Dirichlet 0.5": (3, "dirichlet"),
    "10 sites, shards": (10, "shards"),
}


def simulate(name, *options):
    train, test = (write_pairs(f"{part}.csv", read(name, part)) for part in ("train", "test"))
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
def over_three_sites(name):
    several = ["--multi-label"] * (name == "nlupp")
    return simulate(name, "--sites", 3, *several)[measure(name)]


def kinds_of_text():
    yield "One round, 3 sites", "Score"
    for name in chosen(("nlupp", "medical", "issues", "news-de")):
        yield TITLES[name], percent(over_three_sites(name))


if __name__ == "__main__":
    main(splits, kinds_of_text, one_core=True)
