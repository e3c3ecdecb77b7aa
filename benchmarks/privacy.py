"""Accuracy against epsilon, in the simulator. The noise has no seed, so figures vary."""

import argparse
import json
from functools import partial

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
)

from textkiln.federated import partition
from textkiln.federated.settings import Privacy
from textkiln.federated.simulation.simulator import Execution
from textkiln.tables.labelled import Labelled
from textkiln.text_federation.simulate import TextSubject
from textkiln.text_federation.summaries import federated_recipe, row_privacy

EPSILONS = (1, 4, 8)
HEADER = (*(f"ε = {epsilon}" for epsilon in EPSILONS), "None")


def rows(every):
    """What `federate simulate` does, with the texts embedded only once."""
    train, test = (
        Labelled("text", "label", "row", *columns(read_pairs(f"banking77/{name}.csv")[::every]))
        for name in ("train", "test")
    )
    subject = TextSubject(train, test, federated_recipe(ENGLISH, 128), "auto")
    sites = dict(enumerate(partition(train.labels, 3, "dirichlet")))
    federate = partial(subject.federate, sites, {}, None, Execution(title=None))
    exact = percent([federate().history[-1]["accuracy"]])
    print_header("Banking77, 3 sites, for each row", *HEADER)
    for name, sharers in (("Each site adds all the noise", 1), ("Secure aggregation, quorum 3", 3)):
        promises = [row_privacy(Privacy(epsilon), sharers) for epsilon in EPSILONS]
        runs = [[federate(p).history[-1]["accuracy"] for _ in range(3)] for p in promises]
        print_row(name, *map(percent, runs), exact)


def sites(rounds):
    def accuracy(*privacy):
        options = ("--sites", 3000, "--fraction", 0.05, "--rounds", rounds, "--epochs", 5)
        out = ("--out", WORK / "private-images", "--json")
        output = run_command("federate", "simulate", data("mnist"), *out, *options, *privacy)[0]
        return json.loads(output)["accuracy"]

    print_header("MNIST, 3,000 sites, for each site", *HEADER)
    runs = [[accuracy("--epsilon", epsilon)] for epsilon in EPSILONS]
    print_row(f"FedAvg, {rounds} rounds of 5%", *map(percent, runs), percent([accuracy()]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, and 2 rounds")
    parser.add_argument("--parts", nargs="+", choices=("rows", "sites"), default=("rows", "sites"))
    options = parser.parse_args()
    if "rows" in options.parts:
        rows(10 if options.quick else 1)
    if "sites" in options.parts:
        sites(2 if options.quick else 30)
